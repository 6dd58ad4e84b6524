"""Runs one of DeepSpeed's own tests in these ranks, under the watch."""

import itertools
import os
import random
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from deepspeed.git_version_info import torch_info
from huggingface_hub.errors import LocalEntryNotFoundError

from dsparity.parity.rule import Checker
from dsparity.processes.job import RAISED_BY
from dsparity.schemas.errors import Unsuited
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.probes.probe import ProbeWork
from dsparity.training.probes.script.judging import Judging, lend_process_group

#: Without their conftest.py, which would start ranks, pytest calls a distributed test as any other.
_OPTIONS = ("--noconftest", "--assert=plain", "--capture=no", "--tb=no", "--quiet", "--override-ini=addopts=")
_WITHOUT = ("cacheprovider", "faulthandler", "warnings", "logging", "unraisableexception", "threadexception")
_ENVIRONMENT = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_ADDOPTS": "",
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "disabled",
}
_HELD = "{} held its own checks"
#: So many cases are tried for one that is not skipped.
_MOST_CASES = 48
#: The versions of CUDA and NCCL that other devices pass for. They compute in bf16, whose tests ask for these.
_FOR_BF16 = ("11.0", (2, 10))


class Failed(Exception):
    """A test's own check did not hold."""


class OwnTest(ProbeWork):
    """It is also the plugin through which pytest is told which case to run, and tells how that went."""

    def __init__(self, context: Context, folder: str, node: str, case: int, cases: int, proof: str = "") -> None:
        """A case that would give this `proof` is run in place of the one that its number gives."""
        self._proof = proof
        self._context, self._folder, self._node = context, Path(folder), node
        self._share = slice(case, None, cases)
        self._passed, self._skipped = "", "pytest finds no such case"
        self._error: BaseException | None = None

    def check(self, checker: Checker) -> list[Claim]:
        group, scratch = self._context.group, Path.cwd()
        os.environ.update(_ENVIRONMENT)
        sys.dont_write_bytecode = True
        sys.path.insert(0, str(self._folder))

        def shared_folder(_: object, basename: str, numbered: bool = True) -> Path:
            (path := scratch / basename).mkdir(exist_ok=True)
            return path

        pytest.TempPathFactory.mktemp = shared_folder  # type: ignore[assignment,method-assign]
        torch_info.update(_build_info(group.device.type))
        lend_process_group()
        judging = Judging(group)
        without = [word for name in _WITHOUT for word in ("-p", f"no:{name}")]
        pytest.main([*_OPTIONS, *without, str(self._folder / self._node)], plugins=[self])
        if self._error:
            raise self._error
        if not self._passed:
            raise Unsuited(self._skipped)
        judging.conclude(checker, is_training=False)
        return [Claim.of(_HELD.format(self._passed), True, "")]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        size = self._context.group.size
        fitting = [one for one in items if _parameters(one).get("world_size", size) == size]
        # A first build of the op for NVMe takes minutes, and the scenarios try it with more to judge by.
        quick = [one for one in fitting if "nvme" not in one.name.partition("[")[2].lower()]
        named = [one for one in fitting if _HELD.format(one.name) == self._proof]
        items[:] = named or list(_most_unlike(quick or fitting))[self._share]

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """A case that is skipped gives way to the next."""
        for item in itertools.takewhile(lambda _: not (self._passed or self._error), session.items):
            _seed(self._context.seed)  # their harness makes a test's fixtures once, for all ranks
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        """Their ranks are not seeded, and so differ."""
        _seed(self._context.seed + self._context.group.rank)

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        error = call.excinfo.value if call.excinfo else None
        if call.when == "call":  # pytest's report of it would take longer than most tests
            call.excinfo = None
        is_skip = isinstance(error, pytest.skip.Exception | pytest.xfail.Exception)
        if error and isinstance(error.__cause__, LocalEntryNotFoundError):
            self._skipped = f"{item.name} is skipped: it needs a model that is not in Hugging Face's cache"
        elif error and (is_skip or call.when == "setup" or item.get_closest_marker("xfail")):
            self._skipped = f"{item.name} is skipped: {str(error) or type(error).__name__}"
        elif call.when == "call":
            self._passed, self._error = ("", self._as_deepspeeds(error, item.name)) if error else (item.name, None)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.outcome != "passed":
            why = report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longreprtext
            last = why.strip().splitlines()[-1].removeprefix("E").strip()
            self._skipped = f"its file is left out: {last}"
            if report.failed and "deepspeed" in last:
                self._error = self._as_deepspeeds(Failed(f"its file cannot be imported: {last}"), self._node)

    def _as_deepspeeds(self, error: BaseException, name: str) -> BaseException:
        """A test speaks for DeepSpeed, so its own exceptions count as well."""
        if type(error) is AssertionError or not isinstance(error, Exception):
            frames = traceback.extract_tb(error.__traceback__)
            last = [one for one in frames if f"{os.sep}_pytest{os.sep}" not in one.filename][-1]
            if Path(last.filename).is_relative_to(self._folder):
                cause, error = error, Failed(f"{last.line} {error}".strip())
                error.__cause__ = cause
        error.add_note(f"in {name}")
        error.add_note(f"{RAISED_BY}deepspeed")
        return error


def _build_info(device: str) -> dict[str, str]:
    """What DeepSpeed's setup.py would have written. Tests choose by it what to skip, and a checkout lacks it."""
    cuda, nccl = (str(torch.version.cuda), torch.cuda.nccl.version()[:2]) if device == "cuda" else _FOR_BF16
    version = ".".join(torch.__version__.split(".")[:2])
    return {"version": version, "cuda_version": cuda, "nccl_version": ".".join(map(str, nccl))}


def _seed(number: int) -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(number % 2**32)


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "params", {})


def _most_unlike(items: list[pytest.Item]) -> Iterator[pytest.Item]:
    """Next is always the case whose values have been tried least. Of equals the last, which has the highest stage."""
    left = {item: [(name, repr(value)) for name, value in _parameters(item).items()] for item in reversed(items)}
    tried: list[object] = []
    for _ in range(min(len(left), _MOST_CASES)):
        best = min(left, key=lambda item: sum(map(tried.count, left[item])))
        tried += left.pop(best)
        yield best
