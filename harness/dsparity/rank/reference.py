"""The entry of the process that judges a training. It never imports DeepSpeed."""

import functools
from typing import Any

import torch

from dsparity.parity import snapshot
from dsparity.parity.replay import Batches
from dsparity.parity.training import TrainingJudge
from dsparity.processes.group import local_device
from dsparity.rank import arithmetic
from dsparity.rank.launch import Launch, Reading
from dsparity.schemas.training import Training
from dsparity.training.features.registry import Features
from dsparity.training.models import registry as models


def main(payload: dict[str, Any]) -> dict[str, Any]:
    launch = Launch.model_validate(payload)
    training = launch.workload
    assert isinstance(training, Training)
    snapshot.taking(launch.folder)
    arithmetic.configure(launch)

    def batches_of(step: int, replicas: int) -> Batches:
        return [features.micro_batches(launch.seed, step, replica) for replica in range(replicas)]

    features, build = Features(training), functools.partial(models.seeded, training.model, launch.seed)
    device = torch.device("cpu") if launch.placement.device == "emulated" else local_device(launch.placement)
    judge = TrainingJudge(training, features.expectations, build, batches_of, device)
    snapshots = snapshot.take(launch.folder, features.course.length, launch.ended)
    judgement = judge.judge(snapshots, features.course.length, launch.segment.first if launch.segment else 0)
    effects = tuple(effect for one in features.expectations for effect in one.reference_effects(judge.steps))
    reading = Reading(judgement=judgement, effects=effects, reached=judge.reached, steps=tuple(judge.steps))
    return reading.model_dump(mode="json")
