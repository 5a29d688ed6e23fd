"""Drops the stages whose results nothing reads."""

import dataclasses

from annealjax.compiler.ir import rolled
from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Repeat, Rolled, Stage, Stages, View
from annealjax.compiler.ir.scalar import LOOK_UPS, Op, depth_first


def prune(program: Rolled) -> Rolled:
    """The program without them."""
    body = [*program.step, *program.observation]
    live = {i for i, buffer in enumerate(program.buffers) if buffer.role != Role.SCRATCH}
    live |= {view.buffer for view in _conditions(body)}
    waiting, count = dict.fromkeys(reversed(list(rolled.flattened(body)))), -1
    # A loop's first stage may read what its last one writes.
    while count != len(waiting):
        count = len(waiting)
        for stage in list(waiting):
            if any(view.buffer in live for view in stage.targets):
                live |= _read_by(stage)
                del waiting[stage]

    def emptied(stage: Stage) -> Stage:
        return (
            dataclasses.replace(stage, stores=[], total=None, scatter=None)
            if stage in waiting
            else stage
        )

    step, observation = (rolled.mapped(x, emptied) for x in (program.step, program.observation))
    return program._replace(step=step, observation=observation)


def _conditions(body: Stages) -> list[View]:
    loops = [item for item in body if isinstance(item, Repeat)]
    inner = [view for loop in loops for view in _conditions(loop.body)]
    return [loop.condition for loop in loops if loop.condition] + inner


def _read_by(stage: Stage) -> set[int]:
    used = [*stage.roots, *(x for user in depth_first(stage.roots) for x in user.operands)]
    return {x.view.buffer for x in used if x.op in (Op.LOAD, *LOOK_UPS)}
