"""Gives each stage its operations. What a later stage also needs is stored on the way."""

import dataclasses
from collections import ChainMap, Counter, defaultdict
from collections.abc import Mapping

from annealjax.compiler.ir import rolled
from annealjax.compiler.ir.buffers import Role
from annealjax.compiler.ir.rolled import Memory, Rolled, Stage, Stages, View
from annealjax.compiler.ir.scalar import LOOK_UPS, Scalar, depth_first
from annealjax.compiler.passes import schedule

# An expression with no more operations than this is computed again, and not stored.
_CHEAP = 2


def share_results(program: Rolled) -> Rolled:
    """The program with no costly expression computed twice."""
    memory = Memory(list(program.buffers))
    step, observation = _shared(program.step, memory), _shared(program.observation, memory)
    return Rolled(tuple(memory.buffers), program.literals, step, observation)


@dataclasses.dataclass(eq=False)
class _Draft:
    """A stage to which later stages may still add work."""

    stage: Stage
    operations: list[Scalar] = dataclasses.field(default_factory=list)
    loads: dict[Scalar, View] = dataclasses.field(default_factory=dict)
    kept: dict[Scalar, View] = dataclasses.field(default_factory=dict)

    def keep(self, scalar: Scalar, memory: Memory) -> View:
        """Where it leaves one of its results, which it now does if it did not before."""
        if scalar not in self.kept:
            self.kept[scalar] = memory.add(Role.SCRATCH, (self.stage.order.size,), scalar.dtype)
        return self.kept[scalar]

    def finished(self) -> Stage:
        return dataclasses.replace(
            self.stage,
            stores=[*self.stage.stores, *self.kept.items()],
            operations=schedule.interleaved(self.operations),
            loads=self.loads,
        )


def _shared(body: Stages, memory: Memory) -> Stages:
    drafts = {stage: _Draft(stage) for stage in rolled.flattened(body)}
    writers = Counter(view.buffer for stage in drafts for view in stage.targets)
    computed_in: dict[int, dict[Scalar, _Draft]] = defaultdict(dict)
    for stage, draft in drafts.items():
        earlier = computed_in[stage.order.size]
        for source in dict.fromkeys(earlier[x] for x in _borrowed(stage, earlier)):
            _finish_in(source, stage, earlier)
        if _only_stores_a_result(stage, memory, writers):
            # The stage that computes the result fills the buffer, and later ones read it there.
            [(scalar, view)] = stage.stores
            if earlier.get(scalar, draft).kept.setdefault(scalar, view) is view:
                draft.stage = dataclasses.replace(stage, stores=[])
                if scalar in earlier:
                    continue
        draft.loads = {x: earlier[x].keep(x, memory) for x in _borrowed(stage, earlier)}
        draft.operations = depth_first(stage.roots, done=earlier)
        earlier.update(dict.fromkeys(_costly(draft.operations, earlier), draft))
    return rolled.mapped(body, lambda stage: drafts[stage].finished())


def _only_stores_a_result(stage: Stage, memory: Memory, writers: Counter[int]) -> bool:
    """Whether a stage fills one scratch buffer, which no other stage changes."""
    if len(stage.stores) != 1 or stage.in_sequence or stage.total:
        return False
    [(_, view)] = stage.stores
    is_scratch = memory.buffers[view.buffer].role == Role.SCRATCH
    return is_scratch and writers[view.buffer] == 1 and not view.shifts


def _costly(operations: list[Scalar], earlier: Mapping[Scalar, _Draft]) -> list[Scalar]:
    costs: dict[Scalar, int] = {}
    for scalar in operations:
        inherited = (_CHEAP * (x in earlier) + costs.get(x, 0) for x in set(scalar.operands))
        costs[scalar] = min(1 + sum(inherited), _CHEAP + 1)
    return [scalar for scalar, cost in costs.items() if cost > _CHEAP]


def _borrowed(stage: Stage, earlier: Mapping[Scalar, _Draft]) -> list[Scalar]:
    """The results of earlier stages that a stage needs."""
    own = depth_first(stage.roots, done=earlier)
    used = [*stage.roots, *(each for user in own for each in user.operands)]
    return [scalar for scalar in dict.fromkeys(used) if scalar in earlier]


def _finish_in(source: _Draft, stage: Stage, earlier: dict[Scalar, _Draft]) -> None:
    """Move to a source what follows from its results alone, if it then has fewer to store.

    A sine, say, is a few operations on six values that its cosine left behind.
    """
    known, moved = set(source.operations), {}
    for scalar in depth_first(stage.roots, done=earlier):
        is_ready = all(x in known or x in moved or x.is_constant for x in scalar.operands)
        # What a look-up reads may not have been written by then.
        if is_ready and scalar.op not in LOOK_UPS:
            moved[scalar] = source
    if len(_borrowed(stage, ChainMap(moved, earlier))) < len(_borrowed(stage, earlier)):
        source.operations += [scalar for scalar in moved if scalar not in known]
        earlier.update(moved)
