"""Half-way, save a checkpoint, and go on from it in fresh processes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsparity.schemas.training import Segment, Training
from dsparity.schemas.trait import EVERYWHERE, OFFLOADED, ZERO, Trait, awkward_option
from dsparity.schemas.verdict import Effect
from dsparity.training.features.hooks import Hooks
from dsparity.training.features.spec import Feature

if TYPE_CHECKING:
    from dsparity.parity.rule import Checker
    from dsparity.parity.snapshot import Snapshot

FOLDER = "checkpoint"
_TAG, _UNIVERSAL_TAG = "trained", "universal"
#: The key in `client_state` under which the engine's counts are saved a second time.
_OURS = "counts"
#: Stages 1 and 2 leave this entry to the training framework, and the converter insists on it.
UNIVERSAL_STATE = {"universal_checkpoint_info": {"universal_checkpoint_version": 0.2}}


class Resume(Hooks):
    def prepare(self) -> None:
        self._loads, self._folder = self.rank.segment.first > 0, self.rank.folder / FOLDER
        self._universal = self.training.resume != "checkpoint"

    def initialize(self, arguments: dict[str, Any]) -> None:
        if self._loads and self._universal:
            arguments["config"].setdefault("checkpoint", {})["load_universal"] = True

    def start(self) -> None:
        import torch

        self._restored: dict[str, bool] = {}
        if not self._loads or self.training.loop != "deepspeed":  # the other loops save and load in their own ways
            return
        for buffer in self.rank.model.state_dict(keep_vars=True).values():
            if isinstance(buffer, torch.Tensor) and not isinstance(buffer, torch.nn.Parameter):
                buffer.zero_()  # which the seed leaves alone
        arguments = {"tag": _UNIVERSAL_TAG if self._universal else _TAG} | self.rank.loading
        _, state = self.engine.load_checkpoint(str(self._folder), **arguments)
        saved = (state or {}).get(_OURS)
        self._restored = {"`client_state` comes back from the checkpoint": saved is not None}
        self._restored["the counts of steps and samples go on from the checkpoint's"] = saved in (None, self._counts())

    def evidence(self) -> Iterator[Effect]:
        return (Effect(option="", statement=words, shown=held, required=True) for words, held in self._restored.items())

    def end_judged_run(self, trained: Snapshot, checker: Checker) -> None:
        if self.rank.segment.last == self.training.steps or self.training.loop != "deepspeed":
            return
        ours = self._universal and not (self.training.tensor_ranks or self.training.experts)  # their engine refuses it
        state: dict[str, Any] = UNIVERSAL_STATE if ours else {}
        arguments = {"tag": _TAG, "client_state": state | {_OURS: self._counts()}} | self.rank.saving
        self.engine.save_checkpoint(str(self._folder), **arguments)
        self.rank.group.barrier()
        if self._universal and self.rank.group.rank == 0:
            convert(self._folder / _TAG, self._folder / _UNIVERSAL_TAG, inject=self.training.experts is not None)

    def _counts(self) -> list[int]:
        return [self.engine.global_steps, self.engine.skipped_steps, self.engine.global_samples]


def convert(saved: Path, universal: Path, inject: bool = False) -> None:
    from deepspeed.checkpoint import ds_to_universal

    sys.argv[1:] = [f"--input_folder={saved}", f"--output_folder={universal}"]
    sys.argv += ["--num_extract_workers=1", "--num_merge_workers=1", *(["--inject_missing_state"] if inject else [])]
    ds_to_universal.main(ds_to_universal.parse_arguments())


def segments(training: Training) -> tuple[Segment, ...]:
    if training.resume is None:
        return (Segment(first=0, last=training.steps),)
    half, saving = (training.steps + 1) // 2, _at_saving(training)
    extra = training.mesh.model_ranks * {"universal": 1, "grown": -1}.get(training.resume, 0)
    first = Segment(first=0, last=half, extra_ranks=extra, training=None if saving == training else saving)
    return first, Segment(first=half + 1, last=training.steps)


def _at_saving(training: Training) -> Training:
    """The config may differ from the one that resumes, as after a move to other hardware."""
    if training.resume == "reshaped":  # twice as many ranks divide the model or the sequence, and hpZ is off
        sequence, experts = training.sequence, training.experts
        training = training.replace(
            tensor_ranks=2 * training.tensor_ranks,
            sequence=sequence and sequence.replace(size=2 * sequence.size),
            experts=experts and experts.replace(size=2 * experts.size),
            settings={key: value for key, value in training.settings.items() if "hpz" not in key},
        )
    if training.has("offloaded-later"):
        settings = {key: value for key, value in training.settings.items() if ".offload_" not in key}
        training = training.replace(offload_optimizer=None, offload_parameters=None, settings=settings)
    if training.has("restaged"):  # stages 1 and 2 have one layout, which stage 3 shares only as a universal checkpoint
        training = training.replace(stage={1: 2, 2: 1 if training.resume == "checkpoint" else 3, 3: 2}[training.stage])
    return training


FEATURES = (
    Feature(
        when=lambda training: training.resume is not None,
        related=(
            *(
                Trait(
                    "resume",
                    "saved and resumed",
                    {"resume": "checkpoint"},
                    "resume",
                    tried_with=(
                        *("stage0", *EVERYWHERE, "stage3 bf16 resume hpz", "stage0 bf16", "stage0 bf16 deepspeed-adam"),
                        *(
                            "stage2 buffers",
                            "stage3 buffers",
                            "stage3 fp16 overflow",
                            "stage3 frozen",
                            "stage3 frozen resume hpz",
                        ),
                    ),
                ),
                Trait(
                    "universal",
                    "saved on one more rank, and resumed from a universal checkpoint",
                    {"resume": "universal"},
                    "resume",
                    ZERO,
                    tried_with=(
                        *(
                            "stage1 bf16",
                            "stage2",
                            "stage3",
                            "stage3 odd-sizes",
                            "stage2 groups",
                            "stage3 groups",
                            "stage2 universal muon",
                        ),
                        *(f"stage{stage} {state}" for stage in (1, 2, 3) for state in ("frozen", "buffers")),
                        *("stage2 fp16 overflow", "stage3 warmup", "stage2 sgd"),
                        *("stage1 universal autotp uneven-heads", "stage3 universal autotp"),
                        *("stage1 universal ulysses", "stage2 universal experts", "stage3 universal autoep"),
                    ),
                    excluded="it is slow",
                ),
                Trait(
                    "grown",
                    "saved on one rank fewer, and resumed from a universal checkpoint",
                    {"resume": "grown"},
                    "resume",
                    ZERO,
                    tried_with=("stage2 odd-sizes", "stage3 odd-sizes"),
                    excluded="it is slow",
                    ranks=3,
                ),
                Trait(
                    "reshaped",
                    "saved in another mesh, and resumed from a universal checkpoint",
                    {"resume": "reshaped"},
                    "resume",
                    ZERO,
                    tried_with=(
                        "stage1 autotp",
                        "stage2 autoep",
                        "stage2 experts",
                        "stage1 reshaped ulysses",
                        "stage3 bf16 hpz",
                    ),
                    excluded="it needs 4 ranks",
                    ranks=4,
                ),
            ),
            awkward_option(
                "offloaded-later",
                "saved without offload",
                *(
                    f"{context} resume"
                    for context in (OFFLOADED, "stage3 bf16 cpu-both", f"{OFFLOADED} deepspeed-adam")
                ),
                axis="saved",
                needs="resume|universal cpu-optimizer|cpu-both",
            ),
            awkward_option(
                "restaged",
                "saved at another stage",
                *(
                    "stage2 bf16 resume",
                    "stage1 odd-sizes resume",
                    "stage3 odd-sizes universal",
                    "stage2 bf16 universal",
                ),
                axis="saved",
                needs="stage1|stage2|universal resume|universal",
            ),
        ),
        hooks=Resume,
        needs_shared_folder=True,
    ),
)
