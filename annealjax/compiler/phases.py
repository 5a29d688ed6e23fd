"""The phases that every target shares: from a source to a program that is ready to render."""

import dataclasses

from annealjax import devices
from annealjax.compiler.dump import Dump
from annealjax.compiler.ir.rolled import Rolled
from annealjax.compiler.ir.unrolled import Scheduled
from annealjax.compiler.lower.blocking import in_blocks
from annealjax.compiler.lower.roll import roll
from annealjax.compiler.lower.unroll import unroll
from annealjax.compiler.passes.contract import contract_rolled, contract_unrolled
from annealjax.compiler.passes.hoist import hoist
from annealjax.compiler.passes.prune import prune
from annealjax.compiler.passes.share import share_results
from annealjax.compiler.source import Source

# The elements of an array that fit a core's cache, and that give a team enough to share.
_BLOCK, _TEAMS_BLOCK = 96, 1024


def unrolled(source: Source, dump: Dump) -> Scheduled:
    """The source as scalar operations, in depth-first order."""
    with devices.at_compile_time():
        program = dump("unroll.txt", unroll(dump("source.jaxpr", source)))
    program = dump("contract.txt", contract_unrolled(program))
    return dump("hoist.txt", hoist(program))


def rolled(source: Source, dump: Dump, for_teams: bool = False) -> Rolled:
    """The source as stages, for one thread or for several to share."""
    with devices.at_compile_time():
        step = in_blocks(dump("source.jaxpr", source), _TEAMS_BLOCK if for_teams else _BLOCK)
        program = dump("roll.txt", prune(roll(dataclasses.replace(source, step=step), for_teams)))
    program = dump("contract.txt", contract_rolled(program))
    return dump("share.txt", share_results(program))
