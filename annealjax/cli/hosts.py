"""Which share of a study this process runs."""

from typing import NamedTuple

import jax

from annealjax.sweeps.storage.stored_sweep import Shard


class Share(NamedTuple):
    """A share, and whether this process then sees the study through to its end."""

    shard: Shard
    finishes: bool


def share(
    shard: str | None,
    distributed: bool,
    coordinator: str | None,
    processes: int | None,
    rank: int | None,
) -> Share:
    """The share that the command's options ask for."""
    meeting = coordinator, processes, rank
    if not distributed and meeting == (None, None, None):
        return Share(Shard.of(shard or "0/1"), finishes=shard is None)
    if shard is not None:
        raise ValueError("--shard is for job arrays; hosts under jax.distributed share by rank")
    own = _rank_among_hosts(*meeting)
    return Share(own, finishes=own.first == 0)


def _rank_among_hosts(coordinator: str | None, processes: int | None, rank: int | None) -> Shard:
    if rank is not None and processes is not None and rank >= processes:
        raise ValueError(f"--rank counts from 0, so it must be below {processes}")
    # This service would swallow the SIGTERM by which a scheduler ends a job.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, processes, rank)
    except (ValueError, RuntimeError) as error:
        remedy = "outside Slurm, MPI or a TPU, give --coordinator, --processes and --rank"
        raise ValueError(f"cannot join the other hosts ({error}); {remedy}") from None
    own = Shard(jax.process_index(), jax.process_count())
    # From here on hosts share only the folder, so one that dies or ends early stops no other.
    jax.distributed.shutdown()
    return own
