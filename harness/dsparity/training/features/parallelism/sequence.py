"""Sequence parallelism on a Llama: what holds of every method."""

from collections.abc import Iterator
from typing import Any, cast

from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.mesh import Layout
from dsparity.schemas.models import Llama
from dsparity.schemas.training import SequenceParallel, Training
from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.expectations import Expects, Invariant
from dsparity.training.features.spec import Feature

_WIRE = "seq_parallel_communication_data_type"


class SequenceTraffic(Expects):
    output_layout = Layout("sequence", dim=1)

    @property
    def _model(self) -> Llama:
        return cast(Llama, self.training.model)

    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        # Each layer exchanges its query, key, value and output, and then their gradients.
        wanted = 8 * self._model.layers * self.training.accumulation
        calls = sum(flow.calls for flow in traffic.flows if flow.operation == "all_to_all")
        yield Claim.of("each attention has its all-to-alls", calls >= wanted, f"{calls} of {wanted}")

    def ratios(self, metrics: Metrics, ranks: int) -> dict[str, float]:
        model = self._model
        exchanged = sum(flow.elements for flow in metrics.traffic if flow.operation == "all_to_all")
        width = 2 * model.hidden * (1 + model.kv_heads / model.heads)
        tokens = self.training.accumulation * model.batch * model.length / self.training.mesh.size("sequence")
        passes = 2 + ("checkpointing" in model.options)  # forward, backward, and forward again
        return {"all_to_all_over_law": exchanged / (passes * model.layers * tokens * width)}


def uses(training: Training, method: str) -> bool:
    return training.sequence is not None and training.sequence.method == method


def method_trait(method: str, about: str, more_change: dict[str, Any], **more: Any) -> Trait:
    return Trait(method, about, {"sequence": {"method": method}} | more_change, "sequence", **more)


def _adopt(config: dict[str, Any], fields: dict[str, Any], gpu: bool) -> None:
    """Two ranks share a sequence, however many do in the user's run."""
    automatic = config.get("compile.deepcompile") and config.get("compile.passes") == ["autosp"]
    if config.get("sequence_parallel_size", 1) == 1:
        for key in ("sequence_parallel_size", "data_parallel_size", _WIRE):
            config.pop(key, None)
    elif isinstance(fields["model"], Llama):
        if automatic:
            del config["compile.deepcompile"], config["compile.passes"]
            fields |= {"compiler": "deepcompile", "model": fields["model"].replace(layers=1)}
        own_groups = config.pop("data_parallel_size", None) is not None and not automatic
        method: Any = "autosp" if automatic else "ulysses" if own_groups else "ulysses-hf"
        fields["sequence"] = SequenceParallel(method=method, mesh=own_groups)
        del config["sequence_parallel_size"]
        if config.get(_WIRE, "fp32") in ("fp32", fields["precision"].compute):  # the yardstick knows no coarser
            fields["settings"] |= {_WIRE: config.pop(_WIRE)} if _WIRE in config else {}


FEATURES = (
    Feature(
        when=lambda training: training.sequence is not None,
        clashes={"ulysses|ulysses-hf bf16-wire": "`seq_parallel_communication_data_type` takes its place"},
        expects=SequenceTraffic,
        adopt=_adopt,
        exempt=(Invariant.COMMUNICATION_DTYPE,),  # DeepSpeed has a setting of its own for it here, and prefers fp32
    ),
)
