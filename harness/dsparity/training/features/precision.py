"""The dtypes of weights, master weights and moments, and autocast."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from dsparity.capture.internals import Internals
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.schemas import training as schema
from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, KNOWN_DEFECT, ZERO, Trait, recent_setting
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.feature import Drop, Feature, Result
from dsparity.versions import marks
from dsparity.versions.tree import Tree

PRECISIONS = {
    "fp32": schema.Precision(),
    "bf16": schema.Precision(weights="bf16"),
    "fp16": schema.Precision(weights="fp16", loss_scale_power=8),
}
_TORCH_NAMES = {"bf16": "bfloat16", "fp16": "float16"}
_AUTOCAST = "deepspeed.runtime.torch_autocast"

internals = Internals(
    __name__,
    accumulation_dtype=("gradient_accumulation_dtype", "grad_acc_dtype"),
    has_comm_dtype=(f"{_AUTOCAST}:has_comm_dtype", f"{_AUTOCAST}:has_autocast_dtype"),
    get_comm_dtype=(f"{_AUTOCAST}:get_comm_dtype", f"{_AUTOCAST}:get_autocast_dtype"),
)


class Precision(Feature):
    traits = (
        Trait("fp32", "", axis="precision"),
        *(Trait(name, name, {"precision": PRECISIONS[name].model_dump()}, "precision") for name in ("bf16", "fp16")),
        Trait("autocast", "bf16 autocast", {"precision": {"autocast": "bf16"}}, "precision"),
        Trait(
            "fp16-autocast",
            "autocast to fp16 in its place",
            {"precision": {"autocast": "fp16", "loss_scale_power": 16}},  # GradScaler's own start
            needs="autocast",
            excluded=AWKWARD,
            tried_with=tuple(f"stage{stage} autocast {more}" for stage in (2, 3) for more in ("clipping", "overflow")),
        ),
        Trait(
            "fp32-accumulation",
            "gradients accumulated in fp32",
            {"precision": {"accumulation": "fp32"}},
            needs=f"bf16|fp16 {ZERO}",
            tried_with=(
                *(f"stage{stage} bf16 accumulation" for stage in (1, 2, 3)),
                *(f"stage1 bf16 {more}" for more in ("", "accumulation clipping", "resume", "two-backwards")),
            ),
        ),
        recent_setting(
            "immediate-update", {"bf16.immediate_grad_update": True}, "stage1 bf16 accumulation fp32-accumulation"
        ),
        recent_setting("bf16-overflow-check", {"bf16.check_grad_overflow": True}, "stage2 bf16 overflow"),
    )
    clashes: ClassVar = {
        "stage0 bf16|fp16|autocast": "known defects, which the `zero` and `autocast` families show",
        "stage1 bf16 no-offload fp32-accumulation two-backwards": KNOWN_DEFECT,
    }

    def __init__(self, training: Training) -> None:
        super().__init__(training)
        self._precision = precision = training.precision
        if training.stage == 0 and precision.accumulation not in (None, precision.weights):
            raise UsageError("accumulating in another dtype than the weights' needs ZeRO stage 1, 2 or 3")
        self.promises_fp32_state = not (training.stage == 0 and precision.weights == "bf16")
        self._output_dtypes: set[Any] = set()
        self._wide_buffers: set[str] = set()

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        precision = self._precision
        if precision.weights != "fp32":
            section: dict[str, Any] = {"enabled": True}
            if precision.weights == "fp16":
                section |= {"loss_scale": 0, "initial_scale_power": precision.loss_scale_power}
            config[precision.weights] = section | dict.fromkeys(self._state_keys(), True)
        if precision.autocast:
            config["torch_autocast"] = {"enabled": True, "dtype": _TORCH_NAMES[precision.autocast]}
        if precision.communication:
            config["communication_data_type"] = precision.communication
        if precision.accumulation:
            config["data_types"] = {"grad_accum_dtype": precision.accumulation}

    def require(self, tree: Tree) -> None:
        precision = self._precision
        if precision.autocast:
            marks.require_key(tree, "torch_autocast")
        if precision.autocast and precision.weights != "fp32":  # refused until this key came with it
            marks.require_key(tree, "bf16_master_weights_and_grads")
        for key in self._state_keys():
            marks.require_key(tree, key)

    def drops(self) -> Iterator[Drop]:
        precision = self._precision
        for field, key in (("communication", "communication_data_type"), ("accumulation", "grad_accum_dtype")):
            if value := getattr(precision, field):
                yield f"{key} {value}", {"precision": precision.replace(**{field: None})}
        if precision.compute != "fp32":
            # fp32 skips no step that overflows.
            overflows = "overflow" in self.training.model_options or "overflowing-step" in self.training.loop_options
            name = f"{precision.autocast} autocast" if precision.autocast else precision.weights
            yield name, None if overflows else {"precision": schema.Precision(communication=precision.communication)}

    def initialize(self, arguments: dict[str, Any]) -> None:
        if self._precision.weights != "fp32" and self.training.loop == "deepspeed":
            self._wide_buffers = set(self._buffers_in_fp32())

    def saw_step(self, results: list[Result]) -> None:
        self._output_dtypes |= {output.dtype for _, output in results if output.numel()}

    def proofs(self) -> Iterator[Claim]:
        from torch import nn

        from dsparity.capture import engine_state
        from dsparity.parity.dtypes import TORCH

        precision, rank = self._precision, self.rank
        # transformers names the modules that must stay in fp32, and stage 3 may honour that.
        lists = ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
        wide = {word for module in rank.model.modules() for one in lists for word in getattr(module, one, None) or ()}
        named = ((name, one) for name, one in rank.parameters.items() if name not in rank.other_dtypes)
        dtypes = {one.dtype for name, one in named if not any(word in name for word in wide)}
        yield Claim.of(f"weights are {precision.weights}", dtypes == {TORCH[precision.weights]}, dtypes)
        # A pipeline's first stage has no logits, and a user's model may give them in any dtype.
        if (dtypes := self._output_dtypes) and self.training.model.kind != "user":
            yield Claim.of(f"logits are {precision.compute}", dtypes == {TORCH[precision.compute]}, dtypes)
        if precision.autocast:
            has, get = internals.find("has_comm_dtype"), internals.find("get_comm_dtype")
            weights = [module.weight for module in rank.model.modules() if isinstance(module, nn.Linear)]
            found = {get(weight) if has(weight) else None for weight in weights}
            statement = f"every Linear weight is marked to travel as {precision.autocast}"
            yield Claim.of(statement, found <= {TORCH[precision.autocast]}, found)
        if precision.masters != "fp32":
            dtypes = {master.dtype for master in engine_state.basic_optimizer(rank.engine).state}
            yield Claim.of(f"master weights are {precision.masters}", dtypes == {TORCH[precision.masters]}, dtypes)
        if precision.moments != "fp32":
            keys = algorithm_of(self.training.optimizer).moments
            dtypes = {moment.dtype for moment in engine_state.first_moments(rank.engine, keys)}
            yield Claim.of(f"Adam's moments are {precision.moments}", dtypes == {TORCH[precision.moments]}, dtypes)

    def effects(self) -> Iterator[Effect]:
        from dsparity.parity.dtypes import TORCH

        if self._wide_buffers:  # such as rotary frequencies, whose rounding the yardstick would allow
            kept = self._wide_buffers <= set(self._buffers_in_fp32())
            yield Effect(option="", statement="buffers that were in fp32 still are", shown=kept, owed=True)
        if (dtype := self._precision.accumulation) and self.training.stage:
            held = internals.read(self.rank.engine.optimizer, "accumulation_dtype")
            statement = f"the optimizer accumulates gradients in {dtype}"
            yield Effect(
                option="data_types.grad_accum_dtype", statement=statement, shown=held == TORCH[dtype], owed=True
            )

    def _buffers_in_fp32(self) -> Iterator[str]:
        return (name for name, one in self.rank.model.named_buffers() if one.is_floating_point() and one.itemsize == 4)

    def _state_keys(self) -> Iterator[str]:
        if self._precision.masters != "fp32":
            yield f"{self._precision.masters}_master_weights_and_grads"
        if self._precision.moments != "fp32":
            yield f"{self._precision.moments}_optimizer_states"
