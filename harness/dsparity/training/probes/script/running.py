"""Runs the script in a rank, one optimizer step at a time."""

import importlib.util
import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import deepspeed

from dsparity.capture import seams
from dsparity.parity.rule import Checker
from dsparity.processes import process, sandbox
from dsparity.schemas.errors import HarnessError, Unsuited
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.pausing import Pausing
from dsparity.training.loops.work import Context
from dsparity.training.probes.probe import ProbeWork
from dsparity.training.probes.script import lightning_on_cpu
from dsparity.training.probes.script.judging import Judging, lend_process_group
from dsparity.versions import accelerate_on_cpu


class Script(ProbeWork):
    warm_up, one_step_suffices = 1, True

    def __init__(self, context: Context, file: str, words: list[str], folder: str, environment: dict[str, str]) -> None:
        """`words` are its arguments, and `folder` is its working directory."""
        self._context, self._file, self._words, self._folder = context, file, words, folder
        self._pausing, self._has_engine = Pausing(self._run), False
        self._judging: Judging | None = None
        os.environ.update(environment, WANDB_MODE="disabled", LOCAL_WORLD_SIZE=os.environ["LOCAL_SIZE"])

    def check(self, checker: Checker) -> list[Claim]:
        self._judging = Judging(self._context.group)
        self._judging.follow(self._pausing.go_on, checker)
        if not self._has_engine:
            raise HarnessError("the script ended without giving `deepspeed.initialize` a model to train")
        return []

    def next_step(self) -> Callable[[], object]:
        if not self._has_engine:
            process.tell("running it once more, to measure it")
            self._pausing.go_on()

        def step() -> None:
            if not self._pausing.go_on():
                raise Unsuited("the script ends too soon to be measured: let it take at least 4 steps")

        return step

    def _run(self) -> None:
        if importlib.util.find_spec("accelerate"):
            accelerate_on_cpu.allow(self._context.group.device.type)
        if self._context.group.device.type != "cuda":
            lightning_on_cpu.allow(self._context.group.size)
        _swap_into(Path.cwd())
        os.environ["PWD"] = sandbox.seen(self._folder)
        os.chdir(os.environ["PWD"])
        file = Path(sandbox.seen(str(Path(self._file).parent)), Path(self._file).name)
        sys.argv, sys.dont_write_bytecode = [str(file), *map(sandbox.seen, self._words)], True
        sys.path.insert(0, str(file.parent))
        lend_process_group()
        self._initialize, deepspeed.initialize = deepspeed.initialize, self._initialize_and_pause
        try:
            runpy.run_path(str(file), run_name="__main__")
        except SystemExit as leaving:
            if leaving.code:
                said = _last_words()
                raise HarnessError(
                    sandbox.advice(said) or f"the script exited with {leaving.code}: {said}"
                ) from leaving
        except Exception as error:
            # A refusal that comes through `save_checkpoint` is no crash of DeepSpeed's.
            said = _last_words() if isinstance(error, subprocess.CalledProcessError) else ""
            if advice := sandbox.advice(f"{error}\n{said}"):
                raise HarnessError(advice) from error
            raise self._judging.blamed(error) if self._judging else error  # noqa: B904  it has the error as its context

    def _initialize_and_pause(self, *arguments: Any, **options: Any) -> Any:
        made = self._initialize(*arguments, **options)
        if getattr(made[0], "basic_optimizer", None) is not None:
            self._pause_after_updates(made[0])
        return made

    def _pause_after_updates(self, engine: Any) -> None:
        """A measured step is one of the first engine that has an optimizer, with whatever the others do meanwhile."""
        owner, name = seams.step(engine)
        step, is_first, self._has_engine = getattr(owner, name), not self._has_engine, True

        def step_and_pause(*arguments: Any, **options: Any) -> Any:
            before = engine.global_steps
            result = step(*arguments, **options)
            if self._judging or (is_first and engine.global_steps != before):
                self._pausing.pause()
            return result

        setattr(owner, name, step_and_pause)
        if is_first and not self._judging:
            self._pausing.pause()


def _last_words() -> str:
    sys.stderr.flush()
    return Path("/proc/self/fd/2").read_text(errors="replace").strip().rpartition("\n")[2]


def _swap_into(folder: Path) -> None:
    """The config's folder may be on a disk that only the user's cluster has."""
    read = deepspeed.DeepSpeedConfig.__init__

    def read_and_move(config: Any, *arguments: Any, **options: Any) -> None:
        read(config, *arguments, **options)
        for section in (config.zero_config.offload_optimizer, config.zero_config.offload_param):
            if section and section.nvme_path:
                section.nvme_path = folder / "swap"

    deepspeed.DeepSpeedConfig.__init__ = read_and_move
