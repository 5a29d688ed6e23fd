"""A study's sweep that tunes its method first."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from annealjax.engine.problem import Problem
from annealjax.methods import Annealer
from annealjax.progress import Progress
from annealjax.study import schema
from annealjax.sweeps.plan import Sweep, SweepOptions
from annealjax.tuning.journal import Journal
from annealjax.tuning.trials import Trial
from annealjax.tuning.tune import Tuner


class TunedSweep(Sweep):
    """Its results are a sweep over the start and the tuned method, with the search's history."""

    def __init__(
        self,
        problem: Problem,
        annealer: Annealer,
        axes: Mapping[str, Any],
        options: SweepOptions,
        tune: schema.Tune,
    ) -> None:
        super().__init__(problem, annealer, axes, options)
        if self.grid.axes:
            raise ValueError(
                f"tune starts from one setting, but {self.grid.axes[0].name} has several"
            )
        trial = Trial(self.problem, self.steps, self.success or "value", self.backend, self.group)
        self.tuner = Tuner(trial, self.grid.annealer, optimizer=None, **tune.model_dump())

    @property
    def work(self) -> int:
        return self.tuner.work + 2 * self.tuner.test_replicas * self.steps

    def tuned(self, progress: Progress, out: Path) -> xr.Dataset:
        """Its results. The search goes on from its file, or starts again if that is another's."""
        with jax.enable_x64(self.x64):
            tuned = self.tuner.run(progress, Journal(out, overwrite=True))
        axes = {"method": {"start": self.grid.annealer, "tuned": tuned.annealer}}
        # The search folds a round into its key, so the key itself is fresh noise.
        comparison = self.varied(axes, replicas=self.tuner.test_replicas)
        return comparison.run(progress).assign(tuned.history.data_vars)
