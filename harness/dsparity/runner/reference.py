"""The entry of the process that judges a training. It never imports DeepSpeed."""

from typing import Any

from dsparity.parity import snapshot
from dsparity.parity.replay import Batches
from dsparity.parity.training import TrainingJudge
from dsparity.ranks.group import local_device
from dsparity.records.training import Training
from dsparity.runner import arithmetic
from dsparity.runner.launch import Launch, Reading
from dsparity.workloads import batches, models


def main(payload: dict[str, Any]) -> dict[str, Any]:
    launch = Launch.model_validate(payload)
    training = launch.workload
    assert isinstance(training, Training)
    snapshot.taking(launch.folder)
    arithmetic.configure(launch)

    def batches_of(step: int, replicas: int) -> Batches:
        return [batches.micro_batches(training, launch.seed, step, replica) for replica in range(replicas)]

    judge = TrainingJudge(
        training, lambda: models.seeded(training.model, launch.seed), batches_of, local_device(launch.placement)
    )
    judgement = judge.judge(snapshot.take(launch.folder, training.steps), training.snapshots(launch.leg)[0])
    return Reading(judgement=judgement, reached=judge.reached).model_dump(mode="json")
