"""Gathers what a scenario's launches show."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from dsparity.rank.launch import Reading
from dsparity.runner import metrics
from dsparity.runner.blame import Stopped
from dsparity.runner.plan import Launches, Purpose
from dsparity.schemas.course import spans
from dsparity.schemas.evidence import Evidence, Stop
from dsparity.schemas.fault import Fault
from dsparity.schemas.measurement import Metrics, Traffic
from dsparity.schemas.provenance import Placement
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.training import Training
from dsparity.schemas.user_models import UserModel
from dsparity.schemas.verdict import Claim, Effect, Judgement, Margin, StepFacts
from dsparity.training.features.registry import Features

#: A counterpart's figures that a scenario's own are given as a ratio to.
_COMPARED = ("step_seconds", "traffic_bytes", "gpu_bytes", "tensor_bytes")
IN_FP32 = "with its arithmetic in fp32"


class Gathering:
    """A job that fails ends it, and leaves standing what was found until then."""

    def __init__(self, scenario: Scenario, placement: Placement) -> None:
        self._scenario, self._placement = scenario, placement
        self._features = Features(scenario.workload) if isinstance(scenario.workload, Training) else None
        self.metrics: dict[str, Any] = {}
        self.notes: list[str] = []
        self.stopped: Stopped | None = None
        self._judgements: list[Judgement] = []
        #: By the label of each judged run, why it proved nothing.
        self._doubts: dict[str, str | None] = {}
        self._claims: list[Claim] = []
        self._effects: list[Effect] = []
        self._broken: list[Fault] = []
        self._steps: tuple[StepFacts, ...] = ()
        self._gradient_elements = 0
        #: The costs of the baseline and of the counterpart.
        self._others: dict[Purpose, dict[str, Any]] = {}

    def add(self, launches: Launches, found: Sequence[Sequence[Reading]]) -> None:
        if launches.purpose in ("verdict", "follow-up", "fp32"):
            self._add_judged(launches, found[0])
        elif launches.purpose == "costs":
            self.metrics |= metrics.of_costs(found, self._placement)
            self._set_against_others()
            if self._features:
                self._judge_costs(self._features)
        else:
            self._others[launches.purpose] = metrics.of_costs(found, self._placement)

    def follow_ups(self) -> Iterator[Launches]:
        """The further judged runs that those so far call for. Add each before asking for the next."""
        if self._features is None:
            return
        further = [run for expects in self._features.expectations for run in expects.follow_ups(self._steps)]
        yield from (Launches("follow-up", training, (("judge",),), label) for label, training in further)
        # A user's model may magnify 16-bit rounding until a bound proves little or nothing.
        for label, training in [("", self._features.training), *further]:
            if (sharper := _in_fp32(training)) and (not label or self._doubts[label]) and not self._faults():
                yield Launches("fp32", sharper, (("judge",),), label)

    def fields(self) -> dict[str, Any]:
        """Those of the record."""
        stopped, effects = self.stopped, self._merged_effects()
        crash, stop = (stopped.fault, stopped.stop) if stopped else (None, None)
        if crash and self._scenario.refusal and fnmatchcase(crash.error or "", self._scenario.refusal):
            stop, crash = Stop(cause="refusal", reason=" ".join((crash.error or "").split())), None
        # A run that ended early may not have come to the step at which an option acts.
        absent = () if stopped else tuple(effect for effect in effects if effect.required and not effect.shown)
        steps = spans(step for judgement in self._judgements for step in judgement.steps)
        departures = tuple(one for judgement in self._judgements for one in judgement.departures)
        return {
            "metrics": Metrics(**self.metrics),
            "faults": (*self._faults(), *filter(None, [crash])),
            "margins": self._margins(),
            "proofs": (*self._proofs(), *(effect.statement for effect in effects if effect.shown)),
            "unproven": self._unproven(effects) if self._steps else (),
            "evidence": Evidence(
                stop=stop,
                steps=steps,
                doubt=self._doubt(),
                absent=absent,
                departures=departures,
                notes=tuple(self.notes),
            ),
            "detail": stopped.detail if stopped else None,
            "settled": stopped.settled if stopped else True,
        }

    def _add_judged(self, launches: Launches, readings: Sequence[Reading]) -> None:
        judgements = [reading.judgement for reading in readings if reading.judgement]
        self._effects += [effect for reading in readings for effect in reading.effects]
        label = ", ".join(filter(None, [launches.label, IN_FP32 if launches.purpose == "fp32" else ""]))
        doubt = next(filter(None, (judgement.unjudged for judgement in judgements)), None)
        self._doubts[launches.label] = f"{label}: {doubt}" if doubt and label else doubt
        if label:  # the figures stay those of the scenario as it is defined
            self._judgements += [_labelled(judgement, label) for judgement in judgements]
            return
        self._judgements += judgements
        self.notes += [note for judgement in judgements for note in judgement.notes]
        self._claims += [claim for reading in readings for claim in reading.claims]
        self._gradient_elements, self._steps = readings[-1].reached, readings[-1].steps
        self.metrics |= metrics.of_judging(readings)

    def _faults(self) -> list[Fault]:
        numeric = [fault for judgement in self._judgements for fault in judgement.faults]
        if self._unknown_rounding():  # only what must hold exactly can be judged
            numeric = [fault for fault in numeric if fault.size is None or fault.excess is None]
        unproven = [
            claim.fault() for claim in {claim.statement: claim for claim in self._claims if not claim.holds}.values()
        ]
        # A run that met NaN has no state left to prove anything by. Otherwise a fallback explains wrong numbers.
        found = numeric + unproven if any(fault.kind == "nan" for fault in numeric) else unproven + numeric
        return found + self._broken

    def _proofs(self) -> list[str]:
        """The statements that hold on every rank."""
        broken = {claim.statement for claim in self._claims if not claim.holds}
        return list(dict.fromkeys(claim.statement for claim in self._claims if claim.statement not in broken))

    def _merged_effects(self) -> list[Effect]:
        merged: dict[tuple[str, str], Effect] = {}
        for effect in self._effects:
            held = merged.get((effect.option, effect.statement), effect)
            both = effect.replace(shown=held.shown or effect.shown, required=held.required or effect.required)
            merged[effect.option, effect.statement] = both
        return list(merged.values())

    def _unproven(self, effects: Sequence[Effect]) -> tuple[str, ...]:
        """Every update shows the optimizer's settings."""
        options = [key for key in getattr(self._scenario.workload, "settings", ()) if not key.startswith("optimizer.")]
        shown = {effect.option for effect in effects if effect.shown}
        return tuple(sorted({*options, *(effect.option for effect in effects)} - shown - {""}))

    def _margins(self) -> dict[str, Margin]:
        """For each quantity, that of the rank that came closest to its bound."""
        found = [item for judgement in self._judgements for item in judgement.margins.items()]
        return dict(sorted(found, key=lambda item: item[1].error / item[1].bound if item[1].bound else item[1].error))

    def _unknown_rounding(self) -> str | None:
        features = self._features
        if features and features.training.lossy and not any(one.knows_rounding for one in features.expectations):
            return "it departs from exact training on purpose, so only what must hold exactly was judged"
        return None

    def _doubt(self) -> str | None:
        doubts = (self._unknown_rounding(), *self._doubts.values(), self._scenario.caveat)
        return next(filter(None, doubts), None)

    def _set_against_others(self) -> None:
        if seconds := self._others.get("baseline", {}).get("step_seconds"):
            self.metrics |= {"plain_step_seconds": seconds, "step_ratio": self.metrics["step_seconds"] / seconds}
        counterpart = self._others.get("counterpart", {})
        for name in _COMPARED:
            if counterpart.get(name) and self.metrics[name]:
                self.metrics["extra"][f"{name}_over_counterpart"] = self.metrics[name] / counterpart[name]

    def _judge_costs(self, features: Features) -> None:
        ranks, measured = self._placement.ranks, Metrics(**self.metrics)
        traffic = Traffic(flows=measured.traffic, ranks=ranks, gradient_elements=self._gradient_elements)
        config = features.config(ranks)
        for expects in features.expectations:
            self._claims += expects.traffic_proofs(traffic) if ranks > 1 else ()
            self.metrics |= expects.ratios(measured, ranks)
            self._broken += expects.cost_faults(measured, config)


def _in_fp32(training: Training) -> Training | None:
    """None where DeepSpeed's own layers or a compiler do some of the arithmetic."""
    model = training.model
    if not isinstance(model, UserModel) or training.experts or training.tensor_ranks or training.compiles:
        return None
    is_narrow = training.precision.compute != "fp32" or model.dtypes
    return training.replace(model=model.replace(in_fp32=True)) if is_narrow else None


def _labelled(judgement: Judgement, label: str) -> Judgement:
    faults = tuple(fault.replace(message=f"{label}: {fault.message}", launch=label) for fault in judgement.faults)
    departures = tuple(one.replace(of=f"{label}: {one.of}") for one in judgement.departures)
    return Judgement(faults=faults, departures=departures)
