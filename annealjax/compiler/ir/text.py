"""Programs as text, for a person to read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from annealjax.compiler.ir.buffers import Buffer, Place
from annealjax.compiler.ir.rolled import Repeat, Rolled, Stage, Stages, View
from annealjax.compiler.ir.scalar import LOOK_UPS, Op, Scalar, depth_first
from annealjax.compiler.ir.unrolled import Scheduled, Unrolled


def show(program: Unrolled | Scheduled | Rolled) -> str:
    """The program's buffers, and then its operations."""
    if isinstance(program, Unrolled):
        orders = depth_first(program.roots), depth_first(program.outputs.values())
        program = Scheduled(program, [], *orders)
    sections = _rolled(program) if isinstance(program, Rolled) else _unrolled(program)
    return "".join(
        f"{title}:\n" + "".join(f"  {line}\n" for line in lines)
        for title, lines in sections.items()
    )


def _unrolled(scheduled: Scheduled) -> dict[str, Iterable[str]]:
    program = scheduled.program
    flag = [f"needs exact if {_name(program.needs_exact)}"] if program.needs_exact else []
    stores = [
        f"if {_name(x)}: {line}" for x, values in program.stores.items() for line in _stores(values)
    ]
    return {
        "buffers": _buffers(program.buffers),
        "setup": map(_operation, scheduled.setup),
        "step": [*map(_operation, scheduled.step), *flag, *stores, *_stores(program.updates)],
        "observation": [*map(_operation, scheduled.observation), *_stores(program.outputs)],
    }


def _rolled(program: Rolled) -> dict[str, Iterable[str]]:
    return {
        "buffers": _buffers(program.buffers),
        "step": _stages(program.step),
        "observation": _stages(program.observation),
    }


def _buffers(buffers: Sequence[Buffer]) -> Iterator[str]:
    for number, each in enumerate(buffers):
        yield f"b{number}: {each.role} {each.dtype}{list(each.shape)}" + " varied" * each.varied


def _stores(values: Mapping[Place, Scalar]) -> list[str]:
    return [f"b{place.buffer}[{place.element}] <- {_name(x)}" for place, x in values.items()]


def _stages(body: Stages) -> Iterator[str]:
    for item in body:
        if isinstance(item, Repeat):
            yield (
                f"while {_view(item.condition)}:"
                if item.condition
                else f"repeat {item.counter.length} times:"
            )
        else:
            order = f", in {len(item.chains.starts) - 1} chains" if item.chains else ""
            yield "for {} rows of {}{}:".format(
                *item.order.shape, order or ", in order" * item.in_sequence
            )
        inner = _stages(item.body) if isinstance(item, Repeat) else _stage(item)
        yield from (f"  {line}" for line in inner)


def _stage(stage: Stage) -> Iterator[str]:
    yield from (f"{_name(scalar)} = {_view(view)}" for scalar, view in stage.loads.items())
    yield from map(_operation, stage.operations or depth_first(stage.roots, done=stage.loads))
    yield from (f"{_view(view)} <- {_name(scalar)}" for scalar, view in stage.stores)
    if stage.scatter:
        yield f"{_operation(stage.scatter.look_up)} <- {_name(stage.scatter.value)}"
    if stage.total:
        yield f"{_view(stage.total.target)} <- the last {_name(stage.total.update)} of each row"


def _view(view: View) -> str:
    elements = np.array2string(view.elements.ravel(), threshold=6, edgeitems=2)
    return f"b{view.buffer}{elements}" + "".join(f" + {stride}·turn" for _, stride in view.shifts)


def _operation(scalar: Scalar) -> str:
    function = f" {scalar.function}" if scalar.op in (Op.LIBRARY, Op.FALLBACK) else ""
    function = f" b{scalar.view.buffer}" if scalar.op in LOOK_UPS else function
    operands = ", ".join(map(_name, scalar.operands))
    return f"{_name(scalar)}: {scalar.dtype} = {scalar.op}{function}({operands})"


def _name(scalar: Scalar) -> str:
    if scalar.is_constant:
        return str(scalar.value)
    if scalar.op in (Op.INPUT, Op.NEXT_ROW):
        later = "next " * (scalar.op == Op.NEXT_ROW)
        return f"{later}b{scalar.place.buffer}[{scalar.place.element}]"
    if scalar.op == Op.LOAD:
        return _view(scalar.view)
    return "running" if scalar.op == Op.RUNNING else f"%{scalar.number}"
