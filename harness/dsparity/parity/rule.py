"""The rule: DeepSpeed may be about as far from the reference as rounding puts plain PyTorch, and no further."""

import functools
import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dsparity.parity import diagnosis
from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.keeping import telling
from dsparity.parity.redraws import FEW, Redraw, Redraws
from dsparity.schemas.errors import HarnessError
from dsparity.schemas.fault import Fault, FaultKind
from dsparity.schemas.verdict import Departure, Judgement, Margin

#: How many times the yardstick's distance is allowed.
FACTOR = 3.0
#: How many roundoffs are allowed on top of that.
FLOOR = 4.0
#: A relative bound above this proves nothing.
VACUOUS = 0.25
#: An error of more than this many bounds is no lucky yardstick's doing, and is worth no redraws.
DOUBTFUL = 100.0

_LARGEST_EXCESS = 1e30
#: A relative error counts for no more than this in a mean, so that one tensor cannot drown the rest.
_LARGEST_SHARE = 100.0
#: A tensor this much smaller than the rest is 0 but for rounding, so that a relative bound says nothing of it.
_INERT = 1e-12


@dataclass(frozen=True)
class Triple:
    """One tensor three ways: DeepSpeed's (None if it has none), the reference's and the yardstick's."""

    actual: Tensor | None
    reference: Tensor
    yardstick: Tensor
    #: An absolute distance that reading `actual` may itself have added.
    slack: float = 0.0


@dataclass(frozen=True)
class _Distances:
    size: float
    error: float
    yardstick: float
    slack: float
    elements: int
    #: Inner products of the errors with the reference.
    along: float
    yardstick_along: float


#: A `diagnosis.Explain` that takes the tensor's name first.
Explain = Callable[[str, Tensor, float], diagnosis.Diagnosis | None]


class Checker:
    """Collects the comparisons of one run, and gives the judgement."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._faults: list[Fault] = []
        self._max_diffs: dict[str, float] = {}
        self._margins: dict[str, Margin] = {}
        self._bounds: dict[tuple[str, str], list[float]] = {}
        self._unclear: str | None = None
        self._departures: dict[tuple[str, int | None], Departure] = {}
        #: The numbers of the steps that were judged.
        self.steps: list[int] = []
        #: What to tell the user, whatever the status.
        self.notes: list[str] = []

    @property
    def saw_nan(self) -> bool:
        return any(fault.kind == "nan" for fault in self._faults)

    @property
    def saw_ranks_differ(self) -> bool:
        return any(fault.symptom == "ranks-differ" for fault in self._faults)

    def note_diff(self, quantity: str, distance: float) -> None:
        self._max_diffs[quantity] = max(self._max_diffs.get(quantity, 0.0), distance)

    def doubt(self, reason: str) -> None:
        """Why a run without faults would still prove nothing."""
        self._unclear = self._unclear or reason

    def fault(self, symptom: str, words: str, kind: FaultKind = "numbers", **fields: Any) -> None:
        """`fields` are a `Fault`'s. Its message is the words, after whichever of step, quantity and tensor it has."""
        step, what = fields.get("step"), " of ".join(filter(None, [fields.get("quantity"), fields.get("tensor")]))
        message = f"{f'step {step:,}: ' if step is not None else ''}{what}{' ' if what else ''}{words}"
        self._faults.append(Fault(kind=kind, message=message, symptom=symptom, **fields))
        if "excess" not in fields:
            self._depart(symptom, step, fields.get("size", 1.0))

    def compare(
        self,
        quantity: str,
        triples: Mapping[str, Triple],
        roundoff: float,
        *,
        step: int | None = None,
        check_scale: bool = False,
        explain: Explain | None = None,
        redraw: Redraw | None = None,
    ) -> None:
        """Judge tensors of one kind. `roundoff` is that of the precision they were computed in."""
        self.compare_lazily(
            quantity,
            triples,
            triples.__getitem__,
            roundoff,
            step=step,
            check_scale=check_scale,
            explain=explain,
            redraw=redraw,
        )

    def compare_lazily(
        self,
        quantity: str,
        names: Iterable[str],
        triple: Callable[[str], Triple],
        roundoff: float,
        *,
        step: int | None = None,
        check_scale: bool = False,
        explain: Explain | None = None,
        redraw: Redraw | None = None,
    ) -> None:
        """The same for tensors that are made one at a time, as a large model needs."""
        before, redraws = len(self._faults), Redraws(redraw)
        measured = {name: found for name in names if (found := self._measure(quantity, name, triple(name), step))}
        total = math.hypot(*(found.size for found in measured.values()))
        # One small tensor's yardstick can be exact by luck, so none is held to less than the pooled error.
        pooled = math.hypot(*(found.yardstick for found in measured.values())) / total if total else 0.0
        shares = []
        for name, found in measured.items():
            bound = FACTOR * max(found.yardstick, pooled * found.size) + FLOOR * roundoff * found.size + found.slack
            if found.elements <= FEW and _in_doubt(found.error, bound):
                usual = redraws.distance(name).usual
                if found.error <= FACTOR * usual:
                    found, bound = replace(found, yardstick=usual), FACTOR * usual
            if found.size > _INERT * total:
                self._note_margin(quantity, name, step, found, bound)
                shares.append((min(found.error / found.size, _LARGEST_SHARE), bound / found.size))
            # After a fault the verdict is settled, and is worth no more redraws.
            if not before and _in_doubt(found.error, bound) and found.error <= FACTOR * redraws.distance(name).largest:
                self._note_unclear(quantity, name, step)
            elif found.error > bound:
                wrong = triple(name)
                assert wrong.actual is not None
                own = functools.partial(explain, name) if explain else None
                how = diagnosis.diagnose(wrong.actual, wrong.reference, bound, own)
                excess = min(found.error / bound, _LARGEST_EXCESS) if bound else _LARGEST_EXCESS
                where = {"step": step, "quantity": quantity, "tensor": name, "rank": how.rank}
                size = min(found.error / found.size, _LARGEST_EXCESS) if found.size else None
                self.fault(how.symptom, how.words, "numbers", excess=excess, size=size, factor=how.factor, **where)
        if check_scale and total:
            drift = _drift(list(measured.values()), total, roundoff)
            if len(self._faults) == before:
                self._check_scale(quantity, *drift, step, redraws)
            if len(self._faults) > before:
                self._depart(f"{quantity} scale", step, drift[0], drift[2])
        if shares and len(self._faults) > before:
            self._depart(quantity, step, *map(statistics.fmean, zip(*shares, strict=True)))

    def judgement(self) -> Judgement:
        unjudged = self._unclear or self._vacuous()
        return Judgement(
            faults=telling(self._faults),
            unjudged=unjudged,
            max_diffs=self._max_diffs,
            margins=self._margins,
            steps=tuple(self.steps),
            notes=tuple(dict.fromkeys(self.notes)),
            departures=tuple(self._departures.values()),
        )

    def _measure(self, quantity: str, name: str, triple: Triple, step: int | None) -> _Distances | None:
        def fault(symptom: str, words: str, kind: FaultKind = "numbers") -> None:
            self.fault(symptom, words, kind, step=step, quantity=quantity, tensor=name, excess=1 / FP32_ROUNDOFF)

        reference = triple.reference.detach().double()
        if triple.actual is None:
            fault("missing", "is missing")
            self._note_diff(quantity, reference)
            return None
        if triple.actual.shape != reference.shape:
            fault("shape", f"has shape {tuple(triple.actual.shape)}, not {tuple(reference.shape)}")
            return None
        if not torch.isfinite(triple.actual).all():
            fault("not-finite", "has NaN" if torch.isnan(triple.actual).any() else "has inf", "nan")
            return None
        error = triple.actual.detach().to(reference) - reference
        yardstick = triple.yardstick.detach().to(reference) - reference
        if not torch.isfinite(yardstick).all():
            if self._faults:  # weights that are already wrong can overflow plain PyTorch too
                return None
            raise HarnessError(f"plain PyTorch's {quantity} of {name} is not finite, so no bound can be set")
        self._note_diff(quantity, error)
        return _Distances(
            size=reference.norm().item(),
            error=error.norm().item(),
            yardstick=yardstick.norm().item(),
            slack=triple.slack,
            elements=reference.numel(),
            along=(error * reference).sum().item(),
            yardstick_along=(yardstick * reference).sum().item(),
        )

    def _depart(self, of: str, step: int | None, size: float, allowed: float = 0.0) -> None:
        """A step may compare one quantity several times, as for each rank."""
        held = self._departures.get((of, step), Departure(of=of, step=step, size=0.0))
        self._departures[of, step] = held.replace(size=held.size + size, allowed=held.allowed + allowed)

    def _note_diff(self, quantity: str, error: Tensor) -> None:
        if error.numel():
            self.note_diff(quantity, error.abs().max().item())

    def _note_margin(self, quantity: str, name: str, step: int | None, found: _Distances, bound: float) -> None:
        margin = Margin(
            step=step,
            tensor=name,
            error=found.error / found.size,
            yardstick=found.yardstick / found.size,
            bound=bound / found.size,
        )
        self._keep_closest(quantity, margin)
        self._bounds.setdefault((quantity, name), []).append(margin.bound)

    def _note_unclear(self, quantity: str, name: str, step: int | None) -> None:
        self.doubt(
            f"step {step or 0:,}: the {quantity} of {name} breaks its bound, but rounding alone can move it "
            "about as far, as when it flips a choice that the reference could not follow: try fp32, or another seed"
        )

    def _keep_closest(self, quantity: str, margin: Margin) -> None:
        held = self._margins.get(quantity)
        if held is None or margin.error * held.bound > held.error * margin.bound:
            self._margins[quantity] = margin

    def _check_scale(
        self, quantity: str, drift: float, yardstick: float, bound: float, step: int | None, redraws: Redraws
    ) -> None:
        if _in_doubt(abs(drift), bound) and abs(drift) <= FACTOR * redraws.drift().usual:
            yardstick, bound = redraws.drift().usual, FACTOR * redraws.drift().usual
        self._keep_closest(
            f"{quantity} scale",
            Margin(step=step, tensor="all tensors", error=abs(drift), yardstick=yardstick, bound=bound),
        )
        if _in_doubt(abs(drift), bound) and abs(drift) <= FACTOR * redraws.drift().largest:
            self._note_unclear(quantity, "all tensors pooled", step)
        elif abs(drift) > bound:
            words = f"is scaled by {diagnosis.factor(1 + drift)} (allowed: 1 ± {bound:.2g})"
            where = {"step": step, "quantity": quantity, "tensor": "all tensors pooled"}
            figures = {"excess": abs(drift) / bound, "size": abs(drift), "factor": 1 + drift}
            self.fault("scaled-together", words, "numbers", **figures, **where)

    def _vacuous(self) -> str | None:
        for (quantity, name), bounds in self._bounds.items():
            # Adam's later updates shrink until a 16-bit master weight cannot show them, so one sound step is enough.
            bound = min(bounds) if quantity == "update" else max(bounds)
            if bound > VACUOUS and quantity != "buffer":  # a running mean may lie near 0, and trains nothing
                return f"the {quantity} of {name} has a relative bound of {bound:.2g}, which proves nothing"
        return None


def _drift(found: list[_Distances], total: float, roundoff: float) -> tuple[float, float, float]:
    """How far the projection on the reference is from 1, for the run and for the yardstick, and its bound.

    Rounding errors point every way and cancel along the reference, so a small common factor shows there.
    """
    drift = sum(one.along for one in found) / total**2
    yardstick = abs(sum(one.yardstick_along for one in found)) / total**2
    # What reading the tensors added points every way too, so its part along the reference is one element's share.
    reading = math.hypot(*(one.slack * one.size / math.sqrt(one.elements or 1) for one in found)) / total**2
    return drift, yardstick, FACTOR * yardstick + roundoff + FLOOR**2 * FP32_ROUNDOFF + FLOOR * reading


def _in_doubt(error: float, bound: float) -> bool:
    return bound < error <= DOUBTFUL * bound
