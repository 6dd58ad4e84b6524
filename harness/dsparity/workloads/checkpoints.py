"""Saving a training, going on from it, and exporting its weights."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from dsparity.parity.rule import Ledger
from dsparity.parity.snapshot import Snapshot
from dsparity.workloads.engine import EngineTrainer

_TAG, _UNIVERSAL_TAG = "trained", "universal"


def save(trainer: EngineTrainer, folder: Path) -> None:
    universal = trainer.training.resume == "universal"
    # Stages 1 and 2 leave this entry to the training framework, and the converter insists on it.
    state = {"universal_checkpoint_info": {"universal_checkpoint_version": 0.2}} if universal else {}
    trainer.engine.save_checkpoint(str(folder), _TAG, client_state=state)
    trainer.context.group.barrier()
    if universal and trainer.context.group.rank == 0:
        from deepspeed.checkpoint import ds_to_universal

        sys.argv[1:] = ["--input_folder", str(folder / _TAG), "--output_folder", str(folder / _UNIVERSAL_TAG)]
        sys.argv += ["--num_extract_workers", "1", "--num_merge_workers", "1"]
        ds_to_universal.main(ds_to_universal.parse_arguments())


def load(trainer: EngineTrainer, folder: Path, steps_done: int) -> None:
    trainer.engine.load_checkpoint(str(folder), _UNIVERSAL_TAG if trainer.training.resume == "universal" else _TAG)
    trainer.step_number = steps_done


def check_export(trainer: EngineTrainer, folder: Path, trained: Snapshot, ledger: Ledger) -> None:
    """`zero_to_fp32` must give the master weights, and `save_16bit_model` the working ones, bit for bit."""
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    save(trainer, folder)
    trainer.engine.save_16bit_model(str(folder), "working.pt")
    if trainer.context.group.rank > 0:
        return
    masters = get_fp32_state_dict_from_zero_checkpoint(str(folder), _TAG)
    _check_equal(ledger, "zero_to_fp32's weight", masters, trained.masters)
    working = {}
    with contextlib.suppress(FileNotFoundError):
        working = torch.load(folder / "working.pt")
    _check_equal(ledger, "save_16bit_model's weight", working, trained.weights)


def _check_equal(ledger: Ledger, quantity: str, found: Mapping[str, Tensor], trained: Mapping[str, Tensor]) -> None:
    for name, weight in trained.items():
        if name not in found:
            ledger.fault("is missing", quantity=quantity, tensor=name)
        elif not torch.equal(found[name].cpu().double(), weight.double()):
            ledger.fault("is not the trained one", quantity=quantity, tensor=name)
