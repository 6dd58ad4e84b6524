"""A config that gives its optimizer a rate and nothing else, so that a changed default shows."""

from typing import Any

from dsparity.schemas.trait import AWKWARD, OFFLOADED, Trait
from dsparity.training.features.feature import Feature

_OPTION = "optimizer-defaults"
_LEFT_OUT = ("betas", "eps", "weight_decay")


def _trait(name: str, needs: str, betas: tuple[float, float], eps: float, *tried_with: str) -> Trait:
    change = {"loop_options": (_OPTION,), "optimizer": {"betas": list(betas), "eps": eps, "weight_decay": 0.0}}
    about = "with its default betas, epsilon and weight decay"
    return Trait(name, about, change, needs=needs, excluded=AWKWARD, tried_with=tried_with)


class OptimizerDefaults(Feature):
    option = _OPTION
    traits = (
        _trait(
            "adam-defaults",
            "deepspeed-adam|adam-l2",
            (0.9, 0.999),
            1e-8,
            *(f"{context} {adam}" for context in ("stage2", OFFLOADED) for adam in ("deepspeed-adam", "adam-l2")),
        ),
        _trait("muon-defaults", "muon", (0.9, 0.95), 1e-10, "stage2 muon"),
    )

    def configure(self, config: dict[str, Any], ranks: int) -> None:
        for key in _LEFT_OUT:
            config["optimizer"]["params"].pop(key)
