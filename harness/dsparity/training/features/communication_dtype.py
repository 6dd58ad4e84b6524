"""The dtype in which gradients are reduced."""

from __future__ import annotations

from collections.abc import Iterator

from dsparity.schemas.measurement import Traffic
from dsparity.schemas.training import Training
from dsparity.schemas.trait import Trait
from dsparity.schemas.verdict import Claim
from dsparity.training.features.feature import Feature, Rule


class CommunicationDtype(Feature):
    traits = (
        Trait("fp32-wire", "gradients reduced in fp32", {"precision": {"communication": "fp32"}}, "wire", "bf16|fp16"),
        Trait("bf16-wire", "gradients reduced in bf16", {"precision": {"communication": "bf16"}}, "wire", "fp32"),
    )

    @classmethod
    def is_on(cls, training: Training) -> bool:
        return bool(training.precision.communication or training.precision.autocast)

    def traffic_proofs(self, traffic: Traffic) -> Iterator[Claim]:
        dtype = self.training.precision.communication or self.training.precision.autocast
        if not {Rule.WHOLE_MODEL, Rule.COMMUNICATION_DTYPE} & self.waived:
            # Linear layers hold most of each model. Embeddings and norms travel in their own dtype.
            reduced = traffic.reduced(dtype) >= traffic.gradient_elements / 2
            yield Claim.of(f"gradients are reduced as {dtype}", reduced, traffic)
