"""Which share of a study this process runs, and on which cards.

Hosts share only a folder, so they need never meet, and one that is missing stops no other.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax

from annealjax.sweeps.storage.stored_sweep import Shard


class Share(NamedTuple):
    """A share, and whether this process then sees the study through to its end."""

    shard: Shard
    finishes: bool


class _Launcher(NamedTuple):
    """The environment variables in which a launcher tells each process its place."""

    rank: str
    processes: str
    local_rank: str
    local_processes: str


# MPI comes first, since under Slurm its processes inherit the variables of their daemon.
_LAUNCHERS = (
    _Launcher(*(f"OMPI_COMM_WORLD_{x}" for x in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    _Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
    _Launcher("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_TASKS_PER_NODE"),
)
# With any of these, Slurm has already given each task its own cards.
_BINDINGS = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND")


def share(shard: str | None, distributed: bool, processes: int | None, rank: int | None) -> Share:
    """The share that the command's options ask for. JAX must not have used a device yet."""
    if not distributed and processes is None and rank is None:
        return Share(Shard.of(shard or "0/1"), finishes=shard is None)
    if shard is not None:
        raise ValueError("--shard is for job arrays; hosts under --distributed share by rank")
    found = _launched()
    rank, processes = (
        own if given is None else given for given, own in zip((rank, processes), found, strict=True)
    )
    if rank is None or processes is None:
        raise ValueError("outside Slurm, MPI or a TPU pod, give both --processes and --rank")
    if rank >= processes:
        raise ValueError(f"--rank counts from 0, so it must be below {processes}")
    return Share(Shard(rank, processes), finishes=rank == 0)


def _launched() -> tuple[int, int] | tuple[None, None]:
    """This process's rank and the count of all, if a launcher says. It also takes its cards."""
    launchers = [x for x in _LAUNCHERS if x.rank in os.environ and x.processes in os.environ]
    if not launchers:
        return (
            (jax.process_index(), jax.process_count())
            if jax.default_backend() == "tpu"
            else (None, None)
        )
    if cards := own_cards(launchers, os.environ):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(cards)
    return int(os.environ[launchers[0].rank]), int(os.environ[launchers[0].processes])


def own_cards(launchers: list[_Launcher], environment: Mapping[str, str]) -> list[str]:
    """This process's part of the cards that it sees, or none if they are all its own."""
    local = next((x for x in launchers if x.local_rank in environment), None)
    is_bound = any(map(environment.get, _BINDINGS)) or "gpu" in environment.get(
        "SLURM_TRES_PER_TASK", ""
    )
    if local is None or is_bound:
        return []
    present = ",".join(map(str, range(len(list(Path("/dev").glob("nvidia[0-9]*"))))))
    cards = list(filter(None, environment.get("CUDA_VISIBLE_DEVICES", present).split(",")))
    counts = _expanded(environment.get(local.local_processes, "1"))
    neighbours = counts[min(int(environment.get("SLURM_NODEID", 0)), len(counts) - 1)]
    return cards and cards[int(environment[local.local_rank]) % len(cards) :: neighbours]


def _expanded(counts: str) -> list[int]:
    """Slurm writes the tasks on each node as "4(x2),3"."""
    runs = [part.rstrip(")").partition("(x") for part in counts.split(",")]
    return [int(count) for count, _, times in runs for _ in range(int(times or 1))]
