"""A real all-reduce between two ranks, started as a scenario's ranks are."""

import os
from typing import Any

from dsparity.doctor import driver
from dsparity.doctor.checkup import Check
from dsparity.processes import placement as placements
from dsparity.processes.job import Outcome, Process
from dsparity.runner.launcher import Launcher
from dsparity.schemas.base import Data
from dsparity.schemas.provenance import Placement

_SECONDS = 90.0
# Large enough for NCCL to use its real buffers.
_ELEMENTS = 2**22


class Answer(Data):
    """What one rank saw. The last two are filled on a GPU only."""

    correct: bool
    pid: int
    uuids: tuple[str, ...] = ()
    nvml: driver.Driver | str = "it was not asked"


def run(launcher: Launcher) -> tuple[Check, list[Answer]]:
    placement = launcher.place(2)
    ranks = [
        Process(
            name=f"rank {rank}",
            entry=f"{__name__}:main",
            payload=placement.model_dump(mode="json"),
            env=placements.rank_environment(placement, rank, len(launcher.gpus)),
        )
        for rank in range(2)
    ]
    outcome = launcher.parent.run(ranks, launcher.settings.timeout or _SECONDS)
    return judge(outcome, placement), [Answer.model_validate(value) for value in outcome.values]


def judge(outcome: Outcome, placement: Placement) -> Check:
    what = f"an all-reduce between 2 ranks over {placement.backend}"
    if outcome.failure or not all(Answer.model_validate(value).correct for value in outcome.values):
        failure = outcome.failure
        found = (
            f"{what} failed: {' and '.join(failure.processes)}: {failure.message}" if failure else f"{what} was wrong"
        )
        fix = {
            "gloo": "bring the loopback interface up (ip link set lo up), and let local connections through",
            "nccl": "give Docker --shm-size 2g, and try NCCL_P2P_DISABLE=1",
        }[placement.backend]
        return Check(name="collective", status="error", found=found, fix=fix)
    if placement.shared_gpu:
        found = f"{what} is right, but the ranks share one GPU, so step times are not typical"
        return Check(name="collective", status="warn", found=found, fix="use a GPU for each rank, or --ranks 1")
    return Check(name="collective", status="ok", found=f"{what} is right")


def main(payload: dict[str, Any]) -> dict[str, Any]:
    """A rank's entry."""
    import torch

    from dsparity.processes.group import join

    group = join(Placement.model_validate(payload), bind=True)
    values = torch.full((_ELEMENTS,), group.rank + 1.0, device=group.device)
    torch.distributed.all_reduce(values)
    answer = Answer(correct=bool((values == 3.0).all()), pid=os.getpid())
    if group.device.type == "cuda":
        uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
        answer = answer.replace(uuids=uuids, nvml=driver.read())
    group.barrier()
    return answer.model_dump(mode="json")
