"""The dtypes of weights, master weights, moments and reductions, and autocast."""

from collections.abc import Iterator
from typing import Any

from dsparity.capture.internals import Internals
from dsparity.schemas import training as schema
from dsparity.schemas.measurement import Traffic
from dsparity.schemas.training import Training
from dsparity.schemas.trait import AWKWARD, KNOWN_DEFECT, ZERO, Trait, recent_setting
from dsparity.schemas.verdict import Claim, Effect
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.hooks import Hooks, Result
from dsparity.training.features.spec import Feature, always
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


class Dtypes(Hooks):
    _output_dtypes: frozenset[Any] = frozenset()
    _wide_buffers: frozenset[str] = frozenset()

    def initialize(self, arguments: dict[str, Any]) -> None:
        if self.training.precision.weights != "fp32" and self.training.loop == "deepspeed":
            self._wide_buffers = frozenset(self._buffers_in_fp32())

    def saw_step(self, results: list[Result]) -> None:
        self._output_dtypes |= {output.dtype for _, output in results if output.numel()}

    def evidence(self) -> Iterator[Claim | Effect]:
        from torch import nn

        from dsparity.capture import engine_state
        from dsparity.parity.dtypes import TORCH

        precision, rank = self.training.precision, self.rank
        # transformers names the modules that must stay in fp32, and stage 3 may honour that.
        lists = ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
        wide = {word for module in rank.model.modules() for one in lists for word in getattr(module, one, None) or ()}
        named = ((name, one) for name, one in rank.parameters.items() if name not in rank.other_dtypes)
        dtypes = {one.dtype for name, one in named if not any(word in name for word in wide)}
        yield Claim.of(f"weights are {precision.weights}", dtypes == {TORCH[precision.weights]}, dtypes)
        # A pipeline's first stage has no logits, and a user's model may give them in any dtype.
        if (dtypes := set(self._output_dtypes)) and self.training.model.kind != "user":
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
            dtypes = {moment.dtype for moment in engine_state.first_moments(rank.engine, rank.moments)}
            yield Claim.of(f"Adam's moments are {precision.moments}", dtypes == {TORCH[precision.moments]}, dtypes)
        if self._wide_buffers:  # such as rotary frequencies, whose rounding the yardstick would allow
            kept = self._wide_buffers <= set(self._buffers_in_fp32())
            yield Effect(option="", statement="buffers that were in fp32 still are", shown=kept, required=True)
        if (dtype := self.training.precision.accumulation) and self.training.stage:
            held = internals.read(self.engine.optimizer, "accumulation_dtype")
            statement = f"the optimizer accumulates gradients in {dtype}"
            yield Effect(
                option="data_types.grad_accum_dtype", statement=statement, shown=held == TORCH[dtype], required=True
            )

    def _buffers_in_fp32(self) -> Iterator[str]:
        return (name for name, one in self.rank.model.named_buffers() if one.is_floating_point() and one.itemsize == 4)


class Recipe(Expects):
    @property
    def promises_fp32_state(self) -> bool:  # type: ignore[override]
        return not (self.training.stage == 0 and self.training.precision.weights == "bf16")


class CommunicationDtype(Expects):
    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        dtype = self.training.precision.communication or self.training.precision.autocast
        if not {Invariant.WHOLE_MODEL, Invariant.COMMUNICATION_DTYPE} & self.exempt:
            # Linear layers hold most of each model. Embeddings and norms travel in their own dtype.
            reduced = traffic.reduced(dtype) >= traffic.gradient_elements / 2
            yield Claim.of(f"gradients are reduced as {dtype}", reduced, traffic)


def _config(training: Training, ranks: int) -> dict[str, Any]:
    precision, config = training.precision, dict[str, Any]()
    if precision.weights != "fp32":
        config[precision.weights] = dict.fromkeys(("enabled", *_state_keys(precision)), True)
    if precision.weights == "fp16":
        config["fp16"] |= {"loss_scale": 0, "initial_scale_power": precision.loss_scale_power}
    if precision.autocast:
        config["torch_autocast"] = {"enabled": True, "dtype": _TORCH_NAMES[precision.autocast]}
    if precision.communication:
        config["communication_data_type"] = precision.communication
    if precision.accumulation:
        config["data_types.grad_accum_dtype"] = precision.accumulation
    return config


def _require(training: Training, tree: Tree) -> None:
    precision = training.precision
    if precision.autocast:
        marks.require_key(tree, "torch_autocast")
    if precision.autocast and precision.weights != "fp32":  # refused until this key came with it
        marks.require_key(tree, "bf16_master_weights_and_grads")
    for key in _state_keys(precision):
        marks.require_key(tree, key)


def _state_keys(precision: schema.Precision) -> Iterator[str]:
    if precision.masters != "fp32":
        yield f"{precision.masters}_master_weights_and_grads"
    if precision.moments != "fp32":
        yield f"{precision.moments}_optimizer_states"


FEATURES = (
    Feature(
        when=always,
        related=(
            Trait("fp32", "", axis="precision"),
            *(
                Trait(name, name, {"precision": PRECISIONS[name].model_dump()}, "precision")
                for name in ("bf16", "fp16")
            ),
            Trait("autocast", "bf16 autocast", {"precision": {"autocast": "bf16"}}, "precision"),
            Trait(
                "fp16-autocast",
                "autocast to fp16 in its place",
                {"precision": {"autocast": "fp16", "loss_scale_power": 16}},  # GradScaler's own start
                needs="autocast",
                excluded=AWKWARD,
                tried_with=tuple(
                    f"stage{stage} autocast {more}" for stage in (2, 3) for more in ("clipping", "overflow")
                ),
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
        ),
        clashes={
            "stage0 bf16|fp16|autocast": "known defects, which the `zero` and `autocast` families show",
            "stage1 bf16 no-offload fp32-accumulation two-backwards": KNOWN_DEFECT,
        },
        hooks=Dtypes,
        expects=Recipe,
        config=_config,
        requires=_require,
    ),
    Feature(
        when=lambda training: bool(training.precision.communication or training.precision.autocast),
        related=(
            Trait(
                "fp32-wire", "gradients reduced in fp32", {"precision": {"communication": "fp32"}}, "wire", "bf16|fp16"
            ),
            Trait("bf16-wire", "gradients reduced in bf16", {"precision": {"communication": "bf16"}}, "wire", "fp32"),
        ),
        expects=CommunicationDtype,
    ),
)
