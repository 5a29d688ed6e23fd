"""The phases that every target shares: from a source to a program that is ready to render."""

from annealjax import devices
from annealjax.compiler.dump import Dump
from annealjax.compiler.ir.rolled import Rolled
from annealjax.compiler.ir.unrolled import Scheduled
from annealjax.compiler.lower.roll import roll
from annealjax.compiler.lower.unroll import unroll
from annealjax.compiler.passes.contract import contract_rolled, contract_unrolled
from annealjax.compiler.passes.hoist import hoist
from annealjax.compiler.passes.share import share_results
from annealjax.compiler.source import Source


def unrolled(source: Source, dump: Dump) -> Scheduled:
    """The source as scalar operations, in depth-first order."""
    with devices.at_compile_time():
        program = dump("unroll.txt", unroll(dump("source.jaxpr", source)))
    program = dump("contract.txt", contract_unrolled(program))
    return dump("hoist.txt", hoist(program))


def rolled(source: Source, dump: Dump, for_teams: bool = False) -> Rolled:
    """The source as stages, for one thread or for several to share."""
    with devices.at_compile_time():
        program = dump("roll.txt", roll(dump("source.jaxpr", source), for_teams))
    program = dump("contract.txt", contract_rolled(program))
    return dump("share.txt", share_results(program))
