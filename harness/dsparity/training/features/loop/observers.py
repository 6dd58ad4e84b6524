"""DeepSpeed's profiler and loggers. They only watch, so the training must stay as it is without them."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

from dsparity.schemas.trait import awkward_option
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.hooks import Hooks, Result
from dsparity.training.features.spec import Feature

#: It shows only that no micro-batch or factor is lost, and so needs no yardstick.
_LOGGED = 1e-4


class Profiled(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        self._report = self.rank.folder / "profile.txt"
        arguments["config"]["flops_profiler"]["output_file"] = str(self._report)

    def evidence(self) -> Iterator[Effect]:
        if self.rank.group.rank == 0:
            yield Effect(
                option="profiled", statement="the profile is written", shown=self._report.exists(), required=True
            )


class Logged(Hooks):
    def initialize(self, arguments: dict[str, Any]) -> None:
        self._logs = self.rank.folder / "monitor"
        arguments["config"]["csv_monitor"] = {"enabled": True, "output_path": str(self._logs)}

    def begin_judged_run(self) -> None:
        self._samples = self.engine.global_samples

    def saw_step(self, results: list[Result]) -> None:
        self._losses = [float(loss) for loss, _ in results]

    def evidence(self) -> Iterator[Claim | Effect]:
        """The monitor plots everything against the count of samples. It has a loss only from the engine's backward."""
        whole = self.mesh.replica_ranks == 1 and "mixed-backward" not in self.training.loop_options
        for file in self._logs.rglob("*train_loss.csv") if whole and self.rank.group.rank == 0 else ():
            logged, mean = float(file.read_text().rpartition(",")[2]), statistics.fmean(self._losses)
            holds = math.isclose(logged, mean, rel_tol=_LOGGED)
            yield Claim.of("the monitor has the step's mean loss", holds, f"{logged:.4g} for {mean:.4g}")
        if self.mesh.replica_ranks == 1 and "ramped-batch" not in self.training.loop_options:
            steps, counted = (
                len(self.rank.collectives) + self.rank.leapt,
                self.engine.global_samples - self._samples,
            )
            seen = steps * self.training.accumulation * self.training.model.batch * self.rank.group.size
            yield Claim.of("the engine counts every sample once", counted == seen, f"{counted} of {seen}")
        if self.rank.group.rank == 0:
            direct = {"direct-backward", "output-backward"}.intersection(self.training.loop_options)
            shown = any(self._logs.rglob("*.csv" if direct else "*train_loss.csv"))
            yield Effect(option="logged", statement="the monitor writes its files", shown=shown, required=True)


FEATURES = (
    Feature(
        awkward_option(
            "profiled",
            "the flops profiler in one step",
            *("stage0", "stage2 accumulation", "stage3 checkpointing", "stage1 profiled ulysses", "stage0 autotp"),
            *("stage0 two-backwards", "stage0 two-forwards"),
        ),
        hooks=Profiled,
        config={"flops_profiler": {"enabled": True, "profile_step": 1}},
    ),
    Feature(
        awkward_option(
            "logged",
            "the monitor, the communication logger and the reports of each step",
            "stage0",
            "stage1 fp16",
            "stage2 accumulation",
            "stage3 bf16 accumulation",
            "stage2 accumulation unmanaged-accumulation",
        ),
        hooks=Logged,
        config={"comms_logger.enabled": True, "steps_per_print": 1, "dump_state": True},
    ),
)
