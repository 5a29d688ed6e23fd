"""Independent NumPy versions of the methods, written from their equations with dense matrices."""

import numpy as np
from scipy import integrate, linalg

BLOCKS = {"A1": [[1.0]], "A2": [[1.9, 0.4], [0.1, 0.1]], "A3": [[1, 0.5], [0.5, 1]]}


def dense_matrices(n, matrix="A1", coupling=None):
    """Aᵢ and λᵢ in full."""
    if coupling is not None and np.ndim(coupling) == 2:
        return np.array(matrix, float), np.array(coupling, float)
    if isinstance(matrix, str) and matrix == "A4":
        full = 0.998 * np.eye(2 * n) + 0.002
    else:
        full = np.kron(BLOCKS[matrix] if isinstance(matrix, str) else matrix, np.eye(n))
    if coupling is None:
        return full, np.eye(len(full), n)
    return full, np.kron(np.reshape(coupling, (-1, 1)), np.eye(n))


class Reference:
    """One replica of a named method. Splittings take both half kicks, as textbooks write them."""

    def __init__(self, method, x, *, step_size, temperature, **settings):
        self.kind = "gle" if "gle" in method else "ksa" if "ksa" in method else "sa"
        self.adaptive, self.modified = method.startswith("ia"), method.startswith("i")
        self.dt, self.temperature, self.settings = step_size, temperature, settings
        self.mu, self.gamma = settings.get("friction", 1), settings.get("speed", 1)
        self.integrator = settings.get("integrator", "splitting")
        self.c = np.inf if self.adaptive else settings.get("threshold")
        self.x, self.y, self.eta = np.array(x, float), np.zeros(len(x)), 0
        a, lam = dense_matrices(len(x), settings.get("matrix", "A1"), settings.get("coupling"))
        self.a, self.lam = self.mu * a, np.sqrt(settings.get("strength", 1) * self.mu) * lam
        self.z = np.zeros(len(a))

    def landscape(self, value, temperature):
        self.c = min(self.c, value) if self.adaptive else self.c
        if not self.modified or value <= self.c:
            return 0, 1
        w, lift = value - self.c, self.settings.get("lift", 1)
        f, slope = self.settings.get("f", lambda w: (np.arctan(w), 1 / (1 + w * w)))(w)
        return lift * f, temperature * (1 + lift * slope) / (lift * f + temperature)

    def step(self, n, value, gradient, xi):
        t = self.temperature(n)
        heat, factor = self.landscape(value, t)
        if self.kind == "sa":
            eta = np.sqrt(2 * self.dt * (heat + t)) * xi
            noise = eta if self.integrator == "euler" else (eta + self.eta) / 2
            self.x, self.eta = self.x - self.dt * gradient + noise, eta
            return
        scale = 1 / t if self.settings.get("damping", "inverse") == "inverse" else 1
        friction = scale * (self.a if self.kind == "gle" else self.mu * np.eye(len(self.x)))
        getattr(self, self.integrator)(n, -self.gamma * factor * gradient, friction, t, xi)

    def euler(self, n, force, friction, t, xi):
        dt, x, y, z = self.dt, self.x, self.y, self.z
        noise = np.linalg.cholesky(dt * t * (friction + friction.T)) @ xi
        self.x = x + dt * self.gamma * y
        if self.kind == "ksa":
            self.y = y + dt * (force - friction @ y) + noise
        else:
            self.y = y + dt * (force + self.lam.T @ z)
            self.z = z - dt * (self.lam @ y + friction @ z) + noise

    def relax(self, v, friction, t, xi):
        decay = linalg.expm(-self.dt * friction)
        covariance = t * (np.eye(len(v)) - decay @ decay.T)
        is_a4 = isinstance(self.settings.get("matrix"), str) and self.settings["matrix"] == "A4"
        root = linalg.sqrtm(covariance) if is_a4 else np.linalg.cholesky(covariance)
        return decay @ v + root @ xi

    def rotate(self):
        n, m = len(self.y), len(self.z)
        generator = np.block([[np.zeros((n, n)), self.lam.T], [-self.lam, np.zeros((m, m))]])
        turned = linalg.expm(self.dt / 2 * generator) @ np.concatenate([self.y, self.z])
        self.y, self.z = turned[:n], turned[n:]

    def half_kicks(self, n, force):
        if n:
            self.y = self.y + self.dt / 2 * force  # closes the step before
        self.y = self.y + self.dt / 2 * force

    def splitting(self, n, force, friction, t, xi):
        self.half_kicks(n, force)
        self.x = self.x + self.dt / 2 * self.gamma * self.y
        if self.kind == "ksa":
            self.y = self.relax(self.y, friction, t, xi)
        else:
            self.rotate()
            self.z = self.relax(self.z, friction, t, xi)
            self.rotate()
        self.x = self.x + self.dt / 2 * self.gamma * self.y

    def leapfrog(self, n, force, friction, t, xi):
        self.half_kicks(n, force + self.lam.T @ self.z)
        self.x = self.x + self.dt * self.gamma * self.y
        lost = np.eye(len(self.z)) - linalg.expm(-self.dt * friction)
        drive = np.linalg.solve(friction, lost @ self.lam @ self.y)
        self.z = self.relax(self.z, friction, t, xi) - drive


def bin_probabilities(u, edges, temperature, threshold=None):
    """The mass of exp(-H) between the edges, by quadrature. f is arctan."""

    def h(x):
        if threshold is None or u(x) <= threshold:
            return u(x) / temperature + np.log(temperature)
        w = u(x) - threshold
        climb = integrate.quad(lambda s: 1 / (np.arctan(s) + temperature), 0, w)[0]
        return threshold / temperature + climb + np.log(np.arctan(w) + temperature)

    masses = [
        integrate.quad(lambda x: np.exp(-h(x)), low, high, epsrel=1e-5, limit=200)[0]
        for low, high in zip(edges[:-1], edges[1:], strict=True)  # noqa: RUF007
    ]
    return np.array(masses) / sum(masses)
