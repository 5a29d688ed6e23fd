"""The devices on which a run is placed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import jax


def local() -> tuple[jax.Device, ...]:
    """All local devices, unless `jax.set_mesh` or `jax.default_device` names some."""
    if has_mesh():
        # Inside a transformation the mesh has no devices, and JAX places the run.
        with suppress(ValueError):
            if own := jax.sharding.get_mesh().local_devices:
                return tuple(own)
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def platform() -> str:
    """The kind of those devices: "cpu", "gpu" or "tpu"."""
    return local()[0].platform


def has_mesh() -> bool:
    """Whether the caller is under `jax.set_mesh`."""
    return not jax.sharding.get_abstract_mesh().empty


def on_explicit_mesh(array: jax.Array, last_axis: str | None = None) -> jax.Array:
    """Under a mesh with explicit axes, the array whole, or shared out along its last axis."""
    if not jax.sharding.get_abstract_mesh().explicit_axes:
        return array
    spec = [*[None] * (array.ndim - 1), last_axis] if last_axis else []
    return jax.sharding.reshard(array, jax.sharding.PartitionSpec(*spec))


def without_mesh() -> AbstractContextManager:
    """Trace with types that name no mesh."""
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))


@contextmanager
def at_compile_time() -> Iterator[None]:
    """Compute now, whatever transformation or mesh the caller is under."""
    with jax.core.eval_context(), without_mesh():
        yield


def deferred[Result](work: Callable[[], Result]) -> Callable[[], Result]:
    """Work for compile time, in this thread's precision, whichever thread comes to need it."""
    x64 = jax.enable_x64.value

    def run() -> Result:
        with jax.enable_x64(x64), at_compile_time():
            return work()

    return run


@contextmanager
def only(device: jax.Device) -> Iterator[None]:
    """Compute on one device, whatever mesh or device this thread has set."""
    with jax.set_mesh(None), jax.default_device(device):
        yield
