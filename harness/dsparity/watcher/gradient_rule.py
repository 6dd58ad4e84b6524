"""Judges a step's gradients on rank 0: autograd's, averaged and clipped, against those that the optimizer was given."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dsparity.capture.parallelism import Place
from dsparity.watcher import sketches
from dsparity.watcher.events import Checked, Event, Finding, Remark, and_more
from dsparity.watcher.gradients import SCALED_NORMS, SQUARES, TERMS, Produced
from dsparity.watcher.sketches import LENGTH, Part, Sketch

#: A relative bound above this proves nothing.
_VACUOUS = 0.25
_FP16_LARGEST, _FP16_STEP, _FP32_SMALLEST = 65504.0, 2.0**-24, 1e-37
_ZERO_GRAD_ADVICE = (
    "run no backward pass that the step should not have; if it comes from a second model's loss, freeze this one "
    "meanwhile and call `engine.module` directly"
)
HALVED = (
    "once in each `loss_scale_window`, as the loss scale grows, DeepSpeed applies half the gradient: the known defect "
    "growing-loss-scale-halves-gradients. That step was held to exactly half"
)


@dataclass
class Reading:
    """One rank's."""

    places: dict[str, Place]
    produced: Produced
    applied: dict[str, Part]
    #: The parameters that the engine has master weights for, or steps directly.
    managed: set[str]
    stepped: bool
    #: Whether the engine says that it skipped the step, or leaves that to torch's scaler.
    may_skip: bool


@dataclass(frozen=True)
class Terms:
    """What the config and the script ask of the step."""

    divisor: float
    #: 0 is no clipping, and None a limit whose norm cannot be known.
    limit: float | None
    roundoff: float
    has_fp16: bool
    loss_scale: float
    #: Whether the loss scale grew in this step, after a window so long that one halved step does no harm.
    grew_late: bool
    reported_norm: float | None


@dataclass
class _Gradient:
    name: str
    size: int
    kept: Sketch
    doubtful: Sketch
    cleared: Sketch
    #: By copy.
    applied: dict[int, Sketch]
    #: The distance that rounding can explain, before clipping.
    allowed: float
    is_hidden: bool
    #: Whether the norm takes it from these ranks, where others hold it too.
    counts: bool

    def distance(self, factor: float, wanted: Sketch | None = None) -> tuple[float, int]:
        """Of the furthest copy."""
        wanted = self.kept if wanted is None else wanted
        return max((sketches.norm(one[:LENGTH] - factor * wanted), copy) for copy, one in self.applied.items())

    def share(self, factor: float, wanted: Sketch | None = None) -> float:
        """How much of the bound it uses."""
        found = self.distance(factor, wanted)[0] / (abs(factor) * self.allowed + _FP32_SMALLEST * self.size**0.5)
        return found if math.isfinite(found) else math.inf

    @property
    def first(self) -> Sketch:
        return next(iter(self.applied.values()))

    @property
    def ratio(self) -> float:
        return float(self.first[:LENGTH] @ self.kept / (self.kept @ self.kept)) if sketches.norm(self.kept) else 0.0


def judged(terms: Terms, readings: Sequence[Reading]) -> Iterator[Event]:
    stepped = [one.stepped for one in readings]
    sums = [own for one in readings for own in one.produced.kept.values()]
    is_finite = all(np.isfinite(one).all() for one in sums)
    if any(stepped) != all(stepped):
        yield Finding("update", "missing", "is missing, though other ranks made theirs", rank=stepped.index(False))
    elif not is_finite and not (terms.has_fp16 and terms.loss_scale != 1):
        yield Remark("unjudged", "steps in which the backward pass gave NaN or inf, with no loss scale to explain it")
    elif not any(stepped):
        may_overflow = terms.has_fp16 and sum(one[SCALED_NORMS] for one in sums) > _FP16_LARGEST / 2
        is_doubtful = any(one.produced.hidden or one.produced.doubtful for one in readings)
        if not readings[0].may_skip or (is_finite and not may_overflow and not is_doubtful):
            yield Finding("update", "missing", "is missing: the optimizer did not step, though no gradient overflowed")
    elif not is_finite:
        yield Finding("update", "overflow-applied", "was applied, though a gradient had overflowed")
    else:
        yield from _unmanaged(readings)
        yield from _compared(terms, list(_gradients(terms, readings)))
        return
    yield Checked(0, 0, any(stepped))


def _unmanaged(readings: Sequence[Reading]) -> Iterator[Finding]:
    names = [
        name
        for one in readings
        for name, own in one.produced.kept.items()
        if name not in one.managed and own[SQUARES] > 0
    ]
    if names:
        yield never_updated(names[0], len(set(names)))


def never_updated(name: str, count: int) -> Finding:
    words = f"is missing{and_more(count)}: it has a gradient and is in the optimizer, but has no master weight"
    advice = (
        "DeepSpeed trains only what needs a gradient at `deepspeed.initialize`, so initialize again after unfreezing "
        "a layer or adding a group"
    )
    return Finding("update", "never-updated", words, advice, tensor=name)


def _gradients(terms: Terms, readings: Sequence[Reading]) -> Iterator[_Gradient]:
    nothing = np.zeros(TERMS + 1)
    for rank, reading in enumerate(readings):
        for name, place in reading.places.items():
            if rank != place.replicas[0] or name not in reading.managed:
                continue
            applied = sketches.wholes((readings[one].applied.get(name) for one in place.replicas), place.size)
            if not applied:  # the ranks whose optimizer passed it over have said so
                continue
            ranks = [
                peer
                for one in place.replicas
                for peer in (readings[one].places[name].peers if place.is_tied else [one])
            ]
            produced = [readings[one].produced for one in ranks]
            kept, doubtful, cleared = (
                np.nan_to_num([getattr(one, pool).get(name, nothing) for one in produced], posinf=0, neginf=0)
                for pool in ("kept", "doubtful", "cleared")
            )
            yield _Gradient(
                name,
                place.size,
                kept.sum(0)[:LENGTH] / terms.divisor,
                doubtful.sum(0)[:LENGTH] / terms.divisor,
                cleared.sum(0)[:LENGTH] / terms.divisor,
                applied,
                _allowed(terms, kept + doubtful, place.size),
                any(name in one.hidden for one in produced),
                place.is_sliced or rank == place.peers[0],
            )


def _allowed(terms: Terms, by_rank: Sketch, size: int) -> float:
    """Each addition rounds a partial sum, by 0.4 roundoffs of it on average. The errors add up as squares."""
    apart = np.maximum(by_rank[:, SQUARES], np.square(by_rank[:, :LENGTH]).sum(1)).sum() ** 0.5
    largest = max(sketches.norm(by_rank.sum(0)), apart) / terms.divisor
    roundings = by_rank[:, TERMS].max() + len(by_rank) + 2
    underflows = size * (by_rank[:, TERMS].sum() + 1) if terms.has_fp16 and largest else 0
    return float(2 * terms.roundoff * roundings**0.5 * largest + _FP16_STEP * underflows**0.5 / terms.loss_scale)


def _compared(terms: Terms, gradients: list[_Gradient]) -> Iterator[Event]:
    applied_norm = math.sqrt(sum(one.first[SQUARES] for one in gradients if one.counts))
    factor, error = _common_factor(gradients)
    if any(one.share(factor) > 1 and one.doubtful.any() for one in gradients):
        for one in gradients:
            one.kept = one.kept + one.doubtful
        factor, error = _common_factor(gradients)
    elif any(one.doubtful.any() for one in gradients):
        yield Remark("note", "the script clears gradients between the micro-batches of a step, which discards them")
    off = [one for one in gradients if one.share(factor) > 1 + error * sketches.norm(one.kept) / (one.allowed or 1)]
    if hidden := [one.name for one in off if one.is_hidden]:
        yield Remark("unjudged", f"the gradient of {hidden[0]}, which the script sets by itself")
    if wrong := [one for one in off if not one.is_hidden]:
        unclipped = terms.limit == 0 or (terms.limit and applied_norm < 0.9 * terms.limit)
        off_by_one = [one for one in gradients if one.share(1.0) > 1 and not one.is_hidden]
        yield _described(off_by_one, 1.0) if unclipped and off_by_one else _described(wrong, factor)
    norm = None if off else applied_norm / abs(factor)
    if norm:
        yield from _clipped(terms, gradients, factor, error, norm)
    sizes = [(one.allowed, sketches.norm(one.kept)) for one in gradients]
    if not off and any(size for _, size in sizes) and all(allowed > _VACUOUS * size for allowed, size in sizes):
        yield Remark("unjudged", "steps in which rounding could explain a quarter of every gradient")
    sound = [one for one in gradients if math.isfinite(one.share(factor))]
    distance = max((one.distance(factor)[0] for one in sound), default=0.0)
    yield Checked(0, 0, True, distance, max((one.share(factor) for one in sound), default=0.0), norm)


def _common_factor(gradients: list[_Gradient]) -> tuple[float, float]:
    """The one that most tensors were scaled by, and how far off that may be, relatively."""
    pairs = np.array([(one.ratio, one.allowed / sketches.norm(one.kept)) for one in gradients if one.ratio]).reshape(
        -1, 2
    )
    pairs = pairs[np.isfinite(pairs).all(1)]
    if not len(pairs):
        return 1.0, 0.0
    ratios, errors = pairs[pairs[:, 1] <= 4 * pairs[:, 1].min()].T
    middle = np.argsort(ratios)[len(ratios) // 2]
    near = np.abs(ratios / ratios[middle] - 1) <= errors + errors[middle]
    return float(np.average(ratios[near], weights=errors[near] ** -2)), float(errors[near].min() / 2)


def _clipped(terms: Terms, gradients: list[_Gradient], factor: float, error: float, norm: float) -> Iterator[Event]:
    """All tensors have one factor, which must be the clip's."""
    if terms.limit is None:
        if abs(factor - 1) > error:
            yield Remark("unjudged", "the clipping, whose norm takes in parameters that the optimizer does not have")
        return
    # A long sum in fp32 loses its small terms, in plain PyTorch's norm as well.
    slack = error + 4 * terms.roundoff + 1e-4 + min(max(one.size for one in gradients) * 2.0**-30, 0.05)

    def wanted(share: float) -> float:
        return share * min(1.0, terms.limit / (share * norm + 1e-6)) if terms.limit else share

    def fits(share: float) -> bool:
        may_clip = bool(terms.limit and share * norm * (1 + slack) > terms.limit)
        return abs(factor / wanted(share) - 1) <= (slack if may_clip else error + 2 * terms.roundoff)

    if not fits(1.0):
        off = factor / wanted(1.0)
        clip = f"its norm of {norm:.4g} became {abs(factor) * norm:.4g}, where the limit is {terms.limit:g}"
        words = f"is scaled by {off:.4g}, as is every other{f': {clip}' if terms.limit else ''}"
        if terms.grew_late and fits(0.5):
            yield Remark("note", HALVED)
        else:
            yield Finding("gradient", "scaled-together", words, tensor=gradients[0].name, factor=off, size=abs(off - 1))
    elif wanted(1.0) < 1 and terms.reported_norm and not terms.grew_late:
        off = terms.reported_norm / norm  # without ZeRO, fp16 reports it with the loss scale
        if all(abs(off / scale - 1) > slack for scale in (1, terms.loss_scale)) and math.isfinite(off):
            words = f"is scaled by {off:.4g}: the engine has {terms.reported_norm:.4g}, and autograd gave {norm:.4g}"
            yield Finding("gradient norm", "scaled", words, factor=off, size=abs(off - 1))


def _described(wrong: list[_Gradient], factor: float) -> Finding:
    worst = max(wrong, key=lambda one: one.share(factor))
    (distance, copy), wanted = worst.distance(factor), abs(factor) * sketches.norm(worst.kept)
    size, ratio, advice = distance / wanted if wanted else None, None, ""
    if not np.isfinite(worst.applied[copy]).all():
        symptom, words, size = "not-finite", "has NaN or inf, though autograd's has none", None
    elif worst.cleared.any() and _lies_along(worst.applied[copy][:LENGTH], worst.kept, worst.cleared):
        symptom, words, advice = "not-cleared", "still holds what `zero_grad` should have cleared", _ZERO_GRAD_ADVICE
    elif not wanted:
        symptom, words = "not-zero", "should be zero, since autograd gave it none"
    elif not worst.applied[copy][SQUARES]:
        symptom, words = "zeros", "is missing: the optimizer was given zeros"
    elif worst.share(worst.ratio) <= 1:
        ratio = worst.ratio / factor
        symptom, words = "scaled", f"is scaled by {ratio:.4g}"
    else:
        symptom, words = "wrong", "is wrong"
    if size is not None:
        words += f" (relative error {size:.2g}, rounding allows {abs(factor) * worst.allowed / wanted:.2g})"
    rank = copy if len(worst.applied) > 1 else None
    words += and_more(len(wrong))
    return Finding("gradient", symptom, words, advice, tensor=worst.name, rank=rank, factor=ratio, size=size)


def _lies_along(applied: Sketch, kept: Sketch, cleared: Sketch) -> bool:
    """Whether what was cleared explains most of the difference."""
    without, both = (np.array(parts).T for parts in ([kept], [kept, cleared]))
    first, second = (
        np.linalg.norm(applied - one @ np.linalg.lstsq(one, applied, rcond=None)[0]) for one in (without, both)
    )
    return bool(second < first / 2)
