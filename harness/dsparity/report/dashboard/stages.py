"""Stage against stage: the scenarios that differ in nothing but their ZeRO stage, with FSDP2 beside them."""

from typing import Any

from dsparity.report import peers
from dsparity.schemas.record import Record

_FIGURES = ("step_seconds", "traffic_bytes", "traffic_calls", "state_bytes", "tensor_bytes", "gpu_bytes")


class Stages:
    """Gathers scenarios one at a time, and keeps only the figures that are compared."""

    def __init__(self) -> None:
        self._groups: dict[str, list[tuple[int, bool, str, list[dict[str, Any] | None]]]] = {}

    def add(self, figures: list[dict[str, Any] | None], newest: Record) -> None:
        """`figures` are by commit, for the scenario as it is now defined."""
        stage = newest.workload.get("stage")
        if isinstance(stage, int):
            self._groups.setdefault(peers.kinship(newest), []).append(
                (stage, peers.is_peer(newest), newest.id, figures)
            )

    def at(self, index: int) -> list[list[dict[str, Any]]]:
        """The groups that have at least two members at one commit, each from its lowest stage up to FSDP2."""
        groups = [
            [
                {"id": name, "stage": stage, **({"peer": "FSDP2"} if peer else {}), **found}
                for stage, peer, name, figures in sorted(group, key=lambda member: member[:2])
                if (found := figures[index])
            ]
            for group in self._groups.values()
        ]
        return [group for group in groups if len({(one["stage"], "peer" in one) for one in group}) > 1]


def figures_of(record: Record) -> dict[str, Any]:
    """One that crashed has its status alone."""
    figures = {name: value for name in _FIGURES if (value := getattr(record.metrics, name)) is not None}
    if record.carried_from:
        figures.pop("step_seconds", None)
    return {"status": record.status, **figures}
