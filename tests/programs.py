"""Random objectives, each made from one seed. Every piece takes a vector to a vector."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import sparse
from jax.scipy import special

UNARY = [
    *(jnp.sin, jnp.cos, jnp.tanh, jnp.arctan, jnp.cumsum, jnp.flip, jnp.arcsinh, special.erf),
    *(jax.nn.softplus, jax.nn.sigmoid, lambda x: jnp.roll(x, 1), lambda x: jnp.log1p(x * x)),
    *(lambda x: (1 + x * x) ** -0.7, lambda x: jnp.sinh(jnp.sin(x)), lambda x: x - x.sum() / 9),
    *(lambda x: special.gammaln(2 + jnp.sin(x)), lambda x: jnp.arccos(0.9 * jnp.cos(x))),
    *(lambda x: abs(jnp.exp(1j * x) / (2j + x) + 3), lambda x: lax.cummax(x, reverse=True)),
]
BINARY = [
    *(jnp.add, jnp.subtract, jnp.multiply, lambda a, b: a / (1 + b * b)),
    *(lambda a, b: jnp.where(a > 0.123, b, a), lambda a, b: jnp.arctan2(a, 2 + jnp.sin(b))),
    *(lambda a, b: jnp.minimum(a, b + 0.0137), lambda a, b: a * jnp.sin(a @ b)),
]


def resized(x, size):
    return jnp.resize(x, size) if x.size else jnp.full(size, x.sum() + 0.3)


def places_of(x, size):
    """Indices that depend on the position, and may lie outside."""
    return jnp.floor((0.7 * jnp.sin(7 * x + 0.1) + 0.5) * size).astype(int)


class Generator:
    """Pieces are drawn as the function is traced, so it is made afresh for each trace."""

    def __init__(self, seed, smooth=True):
        self.random = np.random.default_rng(seed)
        self.pieces = [self.elementwise, self.elementwise, self.sliced, self.gather, self.scatter]
        self.pieces += [self.product, self.likelihood, self.library, self.cond, self.scan]
        self.pieces += [self.counted, self.window] + [self.iterated] * (not smooth)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def vector(self, x, depth, size=None):
        for _ in range(self.random.integers(1, 3) if depth else 0):
            x = self.pick(self.pieces)(x, depth - 1)
        return x if size is None else resized(x, size)

    def nested(self, depth):
        """A function that draws the same pieces however often JAX traces it."""
        seed, smooth = self.random.integers(2**32), self.iterated not in self.pieces
        return lambda x, size: Generator(seed, smooth).vector(x, depth, size)

    def indices(self, x, count):
        if self.random.integers(2):
            return self.random.integers(-1, x.size + 1, count)
        return places_of(resized(x, count), x.size)

    def elementwise(self, x, depth):
        return self.pick(BINARY)(self.pick(UNARY)(x), self.vector(x, depth, x.size))

    def sliced(self, x, depth):
        part = x[self.random.integers(x.size + 2) :: self.pick([1, 2, -1])]
        return jnp.concatenate([self.vector(part, depth), x[: self.pick([0, 2, 5])]])

    def gather(self, x, depth):
        x, mode = resized(x, self.pick([3, 12])), self.pick(["clip", "fill"])
        return x.at[self.indices(x, self.pick([0, 1, 7]))].get(mode=mode, fill_value=0.5)

    def scatter(self, x, depth):
        x, count = resized(x, self.pick([4, 11])), self.pick([0, 1, 9])
        new = self.vector(x, depth, count) + np.arange(count) / 97 + 0.011
        operation = self.pick(["add", "max", "min", "subtract", *["set"] * (count < 2)])
        target = x.at[self.indices(x, count)]
        return getattr(target, operation)(new, mode=self.pick(["drop", "clip"]))

    def window(self, x, depth):
        x, start = resized(x, 12).reshape(3, 4), places_of(resized(x, 2), 4)
        part = self.vector(lax.dynamic_slice(x, start, (2, 2)).ravel(), depth, 3)
        return lax.dynamic_update_slice(x, part[None], start[::-1]).ravel()

    def product(self, x, depth):
        left, shared, right = self.random.choice([0, 1, 2, 3, 7], 3)
        other = self.vector(x, depth, shared * right).reshape(shared, right)
        return jnp.sin(resized(x, left * shared).reshape(left, shared) @ other).ravel()

    def likelihood(self, x, depth):
        count = self.pick([131, 400, 2050])
        data, groups = self.random.normal(size=(count, 3)), self.random.integers(3, size=count)
        x = resized(x, 3)
        terms = self.pick(UNARY[:4])(data * x + (data @ x + x[groups])[:, None])
        centred = terms - terms.mean(axis=0) * self.pick([0, 1])
        return self.pick([jnp.mean, jnp.max, special.logsumexp])(centred * data, axis=0)

    def library(self, x, depth):
        x, grid = resized(x, 9) + np.arange(9) / 89, np.linspace(-2, 2, self.pick([5, 20]))
        square = jnp.sin(x).reshape(3, 3)
        pairs = np.unique(self.random.integers(9, size=(14, 2)), axis=0)
        return self.pick(
            [
                lambda: jnp.sort(x[:5]) * np.arange(5),
                lambda: lax.top_k(x, 3)[0],
                lambda: jnp.interp(x + 0.0013, grid, np.cos(3 * grid)),
                lambda: jnp.linalg.solve(square + 4 * np.eye(3)[::-1], x[:3]),
                lambda: jnp.linalg.cholesky(square @ square.T + np.eye(3)).ravel(),
                lambda: jnp.convolve(x, x[:3], self.pick(["full", "same", "valid"])) / 3,
                lambda: sparse.BCOO((np.cos(np.arange(len(pairs))), pairs), shape=(9, 9)) @ x,
            ]
        )()

    def cond(self, x, depth):
        size, branches = self.pick([0, 1, 5]), [self.nested(depth) for _ in range(3)]
        which = places_of(x.sum(), 3)
        return lax.switch(which, [lambda y, f=f: f(y, size) for f in branches], x)

    def scan(self, x, depth):
        size, width, length = (self.pick(each) for each in ([0, 1, 4], [0, 1, 3], [0, 1, 2, 4]))
        body, reverse = self.nested(depth), self.pick([False, True])

        def turn(carried, row):
            new = jnp.tanh(body(jnp.concatenate([carried, row, x[:1]]), size + width))
            return new[:size], new[size:]

        rows = resized(x, length * width).reshape(length, width)
        last, stacked = lax.scan(turn, resized(x, size), rows, length, reverse)
        return jnp.concatenate([last, stacked.ravel(), x[:2]])

    def counted(self, x, depth):
        body = self.nested(depth)

        def turn(i, carried):
            count, y = carried
            return count + 1, y.at[i].add(jnp.tanh(body(y, 6))[count])

        count, y = lax.fori_loop(0, self.pick([1, 3]), turn, (1, resized(x, 6)))
        return y * y[count]

    def iterated(self, x, depth):
        body, turns = self.nested(depth), places_of(x.sum(), 4)
        return lax.while_loop(
            lambda now: now[0] < turns,
            lambda now: (now[0] + 1, jnp.tanh(body(now[1], 4))),
            (0, resized(x, 4)),
        )[1]


def objective(seed, smooth=True):
    """A function of a vector. Unless it must be `smooth`, it may have no reverse mode."""

    def function(x):
        values = Generator(seed, smooth).vector(x, 3)
        return jnp.sum(jnp.tanh(values) * np.sqrt(1.0 + np.arange(values.size))) + x[0]

    return function
