"""Runs the script in a rank, one optimizer step at a time."""

import importlib.util
import os
import runpy
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import deepspeed
import torch.distributed as dist

from dsparity.parity.rule import Checker
from dsparity.processes import sandbox
from dsparity.schemas.errors import HarnessError, Unsuited
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.pausing import Pausing
from dsparity.training.loops.work import Context
from dsparity.training.probes.probe import ProbeWork
from dsparity.training.probes.script import judging
from dsparity.training.probes.script.recording import Recorder
from dsparity.versions import accelerate_on_cpu


class Script(ProbeWork):
    warm_up, one_step_suffices = 1, True

    def __init__(self, context: Context, file: str, words: list[str], folder: str, environment: dict[str, str]) -> None:
        """`words` are its arguments, and `folder` is its working directory."""
        self._context, self._file, self._words, self._folder = context, file, words, folder
        self._pausing, self._engine = Pausing(self._run), None
        self._recorder: Recorder | None = None
        os.environ.update(environment, WANDB_MODE="disabled", LOCAL_WORLD_SIZE=os.environ["LOCAL_SIZE"])

    def check(self, checker: Checker) -> list[Claim]:
        self._recorder = Recorder(self._context.group.device)
        self._start()
        return judging.judge(self._recorder, self._pausing.go_on, self._context, checker)

    def next_step(self) -> Callable[[], object]:
        if self._engine is None:
            self._start()

        def step() -> None:
            if not self._pausing.go_on():
                raise Unsuited("the script ends too soon to be measured: let it take at least 4 steps")

        return step

    def _start(self) -> None:
        if not self._pausing.go_on():
            raise HarnessError("the script ended without giving `deepspeed.initialize` a model to train")

    def _run(self) -> None:
        if importlib.util.find_spec("accelerate"):
            accelerate_on_cpu.allow(self._context.group.device.type)
        _swap_into(Path.cwd())
        os.environ["PWD"] = sandbox.seen(self._folder)
        os.chdir(os.environ["PWD"])
        file = Path(sandbox.seen(str(Path(self._file).parent)), Path(self._file).name)
        sys.argv, sys.dont_write_bytecode = [str(file), *map(sandbox.seen, self._words)], True
        sys.path.insert(0, str(file.parent))
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        vars(dist).update(dict.fromkeys(("init_process_group", "destroy_process_group"), lambda *_, **__: None))
        self._initialize, deepspeed.initialize = deepspeed.initialize, self._watch_initialize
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
            raise

    def _watch_initialize(
        self,
        args: Any = None,
        model: Any = None,
        optimizer: Any = None,
        model_parameters: Any = None,
        *rest: Any,
        **named: Any,
    ) -> Any:
        """The first engine that has an optimizer is the one on trial. Another may hold a reference model."""
        parameters = None if model_parameters is None else list(model_parameters)
        if self._engine is None and self._recorder:
            self._recorder.see_model(model, optimizer, parameters)
        try:
            made = self._initialize(args, model, optimizer, parameters, *rest, **named)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            checked = any(one.filename.endswith("/runtime/config.py") or "sanity_check" in one.name for one in frames)
            if checked or type(error).__name__ == "ZeRORuntimeException":
                raise HarnessError(f"DeepSpeed refuses the script's config: {error}") from error
            raise
        if self._engine is None and getattr(made[0], "basic_optimizer", None) is not None:
            self._adopt(made[0])
        return made

    def _adopt(self, engine: Any) -> None:
        if isinstance(engine, deepspeed.PipelineEngine) or engine.dp_world_size != self._context.group.size:
            raise Unsuited("a script that divides a model or a sequence among ranks cannot be judged")
        self._engine, step = engine, engine.step
        if self._recorder:
            self._recorder.see_engine(engine)

        def step_and_pause(*arguments: Any, **options: Any) -> Any:
            before = engine.global_steps
            if self._recorder:
                self._recorder.see_step()
            result = step(*arguments, **options)
            if engine.global_steps != before:
                self._pausing.pause()
            return result

        engine.step = step_and_pause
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
