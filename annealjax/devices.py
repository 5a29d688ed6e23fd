"""The devices on which a run is placed."""

from typing import Any

import jax


def local() -> tuple[Any, ...]:
    """All local devices, unless `jax.default_device` names one device or one platform."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def platform() -> str:
    """The kind of those devices: "cpu", "gpu" or "tpu"."""
    return local()[0].platform
