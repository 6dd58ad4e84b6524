"""Judges a training run step by step, starting the reference from DeepSpeed's own weights each time.

Two sound runs left alone drift apart, so comparing whole trajectories would need a bound too wide to catch anything.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dsparity.parity import choices, diagnosis, layouts, redraws, state
from dsparity.parity.dtypes import FP32_ROUNDOFF, TORCH, roundoff
from dsparity.parity.expectations import Expectations
from dsparity.parity.replay import WEIGHT, Batches, Replayed, Replayer
from dsparity.parity.rule import FLOOR, Checker, Triple
from dsparity.parity.snapshot import RankView, Snapshot
from dsparity.parity.updates import UpdateJudge
from dsparity.schemas.training import Training
from dsparity.schemas.verdict import Judgement, StepFacts

#: Takes the tensors of one quantity out of a replay.
_Pick = Callable[[Replayed], dict[str, Tensor]]


@dataclass(frozen=True)
class _Runs:
    """One step in plain PyTorch."""

    reference: Replayed
    yardstick: Replayed
    #: Given a seed, both again from nudged weights.
    again: Callable[[int], tuple[Replayed, Replayed]]

    def redraw(self, pick: _Pick) -> redraws.Redraw:
        def pairs(seed: int) -> dict[str, tuple[Tensor, Tensor]]:
            exact, rounded = map(pick, self.again(seed))
            return {name: (exact[name], rounded[name]) for name in exact if name in rounded}

        return pairs

    def scaled(self, factor: float) -> "_Runs":
        def of(run: Replayed) -> Replayed:
            return replace(run, gradients={name: gradient * factor for name, gradient in run.gradients.items()})

        def again(seed: int) -> tuple[Replayed, Replayed]:
            exact, rounded = self.again(seed)
            return of(exact), of(rounded)

        return _Runs(of(self.reference), of(self.yardstick), again)


class TrainingJudge:
    def __init__(
        self,
        training: Training,
        features: Sequence[Expectations],
        build_model: Callable[[], nn.Module],
        batches: Callable[[int, int], Batches],
        device: torch.device,
        checker: Checker | None = None,
    ) -> None:
        """`batches` takes a step and the number of replicas."""
        self._training, self._batches, self._device = training, batches, device
        self._features = features
        self._precision = precision = training.precision
        others = {name: dtype for feature in features for name, dtype in feature.other_dtypes.items()}
        self._roundoff = max(roundoff(TORCH[dtype]) for dtype in (precision.compute, *others.values()))
        gradient_dtypes = (*others.values(), precision.compute, precision.communication, precision.accumulation)
        self._gradient_dtype = max((TORCH[dtype] for dtype in gradient_dtypes if dtype), key=roundoff)
        self._gradient_roundoff = roundoff(self._gradient_dtype)
        model = build_model()
        for feature in features:
            feature.saw_model(model, dict(model.named_parameters()))
        self._seeded = {
            name: weight.detach().to(TORCH[others.get(name, precision.weights)], copy=True)
            for name, weight in model.named_parameters()
        }
        self._frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
        self._reference = Replayer(model, device, None)
        self._yardstick = Replayer(build_model(), device, precision, features)
        self._checker = checker or Checker()
        self._updates = UpdateJudge(training, features, self._checker, device)
        self.steps: list[StepFacts] = []
        #: How many elements of the model the last step's loss gave a dense gradient. A sparse one sends only its rows.
        self.reached = 0

    def judge(self, snapshots: Iterator[Snapshot], length: int, first: int = 0) -> Judgement:
        """`snapshots` gives the first state, and that after each of `length` steps. None before `first` counts."""
        if (before := next(snapshots, None)) is None:
            return Judgement()
        sound, step = state.check_shapes(self._checker, 0, before, self._seeded), 0
        if sound:
            state.check_start(self._checker, before, self._seeded)
            for feature in self._features:
                feature.check_start(self._checker, before)
        for step, after in enumerate(snapshots, 1):
            if step == first:
                sound = sound and not self._checker.saw_nan
                self._checker.clear()
                if not sound:
                    self._checker.doubt(
                        "the version that saved had already gone wrong, so there is nothing to go on from"
                    )
            if after.leapt > before.leapt:
                self._leap(after.leapt)
            number = step + after.leapt
            # The rest are still taken, so that the ranks can finish.
            sound = (
                sound and not self._checker.saw_nan and state.check_shapes(self._checker, number, after, self._seeded)
            )
            if sound:
                self._judge_step(number, self._weighed(step, after.replicas), before, after)
            before = after
        if step < length and sound and not self._checker.judgement().faults:
            self._load(before.weights)  # the ranks died in the next step: if this raises, so would any of them
            self._replay(self._weighed(step + 1, before.replicas))
        if self._updates.applied == 0 and (sound or not first) and step == length:
            self._checker.fault("no-step", "no step was applied")
        return self._checker.judgement() if step >= first else Judgement()

    def _leap(self, steps: int) -> None:
        if all(feature.optimizer_leaps for feature in self._features):
            self._updates.leap(steps)
        for feature in self._features:
            feature.saw_leap()

    def _judge_step(self, step: int, batches: Batches, before: Snapshot, after: Snapshot) -> None:
        self._checker.steps.append(step)
        self._load(before.weights)
        made = choices.Made([view.choices for view in after.ranks], self._roundoff)
        self._reference.choices = self._yardstick.choices = made
        reference, yardstick = self._replay(batches)
        if any(feature.overflows_in(step) for feature in self._features):
            reference = replace(
                reference, gradients={name: one + torch.inf for name, one in reference.gradients.items()}
            )
        self.reached = sum(self._seeded[name].numel() for name in reference.reached - reference.sparse)
        runs = _Runs(reference, yardstick, functools.partial(self._replay_nudged, before, batches))
        # Once the ranks have different weights, rank 0's say nothing of what the others should compute.
        together = not self._checker.saw_ranks_differ
        if together:
            self._check_forward(step, after, runs)
            self._check_buffers(step, after, runs)
        unchanged = {name for name in self._seeded if state.is_unchanged(before, after, name)}
        blind = self._updates.is_blind
        traceless = blind or not any(gradient.any() for gradient in reference.gradients.values())
        skipped = len(unchanged) == len(self._seeded) and not (traceless and reference.is_finite)
        if skipped and reference.is_finite and not self._may_overflow(batches):
            message = "was skipped as if for NaN or inf gradients, but plain PyTorch's are far from overflow"
            self._checker.fault("skipped", f"the update {message}", "nan", step=step)
        for feature in self._features:
            feature.check_step(self._checker, step, before, after, skipped)
        applied = not skipped and reference.is_finite
        norm = norm_of_all(self._edited(reference.gradients)).item() if applied else None
        self.steps.append(StepFacts(skipped=skipped, norm=norm))
        if not skipped and not applied:
            message = "the update was applied, though a gradient had overflowed"
            self._checker.fault("overflow-applied", message, "nan", step=step)
        if applied:
            for name in sorted((self._seeded.keys() if blind else self._frozen) - unchanged):
                message = f"has changed, though {'it is frozen' if name in self._frozen else 'the learning rate is 0'}"
                self._checker.fault("frozen-moved", message, step=step, quantity="weight", tensor=name)
            # A layer that the loss did not reach may be left alone, or stepped with a gradient of zero.
            resting = [name for name in self._seeded if name in unchanged and name not in reference.reached]
            names = [name for name in self._seeded if name not in resting and name not in self._frozen]
            unread = [name for name in names if not self._updates.shows_gradient(name)]
            names = [name for name in names if name not in unread]
            factors = {factor: feature for feature in self._features for factor in feature.gradient_factors()}
            self._check_readings(step, after.ranks if together else (), runs, (1.0, *factors))
            factor = self._best_factor((1.0, *factors), names, before, after, reference) if factors else 1.0
            if factor != 1:
                factors[factor].saw_gradient_factor()
                runs = runs.scaled(factor)
            if together and not blind:
                self._check_gradients(step, names, before, after, runs, batches)
            if together and unread:
                exact, rounded = (self._applied(self._edited(run.gradients)) for run in (reference, yardstick))
                both = {name: (exact[name], rounded[name]) for name in unread}
                self._updates.judge_from_gradients(step, both, self._gradient_dtype, before, after)
            if not blind and not self._checker.saw_nan:
                self._updates.judge(step, names, resting, before, after)
            self._updates.applied += 1
        state.check_weights(self._checker, step, after)
        state.check_counts(self._checker, step, after, self._skipped)
        self._reference.buffers, self._yardstick.buffers = reference.buffers, yardstick.buffers

    @property
    def _skipped(self) -> int:
        return sum(step.skipped for step in self.steps)

    def _weighed(self, step: int, replicas: int) -> Batches:
        batches = self._batches(step, replicas)
        weights = next(filter(None, (feature.loss_weights(batches) for feature in self._features)), ())
        for batch, weight in zip(itertools.chain(*batches), itertools.chain(*weights), strict=False):
            batch[WEIGHT] = torch.tensor(weight, dtype=torch.double)
        return batches

    def _load(self, weights: dict[str, Tensor]) -> None:
        self._reference.load(weights)
        self._yardstick.load(weights)

    def _replay(self, batches: Batches) -> tuple[Replayed, Replayed]:
        reference = self._reference.replay(batches)
        return reference, self._replay_yardstick(batches) if reference.is_finite else self._yardstick.replay(batches)

    def _replay_nudged(self, before: Snapshot, batches: Batches, seed: int) -> tuple[Replayed, Replayed]:
        self._load(redraws.nudged(before.weights, self._roundoff, seed, self._device))
        replayed = self._replay(batches)
        self._load(before.weights)
        return replayed

    def _replay_yardstick(self, batches: Batches) -> Replayed:
        """Under the largest loss scale that does not overflow."""
        scale = 2.0**self._precision.loss_scale_power
        while not (replayed := self._yardstick.replay(batches, scale)).is_finite and scale > 1:
            scale /= 2
        return replayed

    def _may_overflow(self, batches: Batches) -> bool:
        """Whether fp16 gradients could overflow, at the largest scale still possible and in any order of summation."""
        # Autocast's scaler halves its scale after each overflow, but may let the first go by.
        usual = 2.0 ** (self._precision.loss_scale_power - max(self._skipped - 1, 0))
        scale = next(filter(None, (feature.loss_scale() for feature in self._features)), usual)
        headroom = max(len(batches), 2)
        return self._precision.compute == "fp16" and not self._yardstick.replay(batches, scale * headroom).is_finite

    def _check_forward(self, step: int, after: Snapshot, runs: _Runs) -> None:
        layout = next((feature.output_layout for feature in self._features if feature.output_layout), None)
        places, losses, outputs = {}, {}, {}
        for rank, view in enumerate(after.ranks):
            for micro, (loss, output) in enumerate(zip(view.losses, view.outputs, strict=True)):
                name = f"rank {rank}" + (f", micro-batch {micro + 1}" if len(view.losses) > 1 else "")
                places[name] = (after.mesh.replica(rank), rank, micro)
                losses[name], outputs[name] = loss, output

        def losses_of(run: Replayed) -> dict[str, Tensor]:
            return {name: run.losses[replica][micro] for name, (replica, _, micro) in places.items()}

        def outputs_of(run: Replayed) -> dict[str, Tensor]:
            return {
                name: layouts.part(run.outputs[replica][micro], layout, after.mesh, rank)
                for name, (replica, rank, micro) in places.items()
            }

        # A mean over no tokens is NaN in plain PyTorch. DeepSpeed's own losses make it 0.
        empty = {name for name, loss in losses_of(runs.reference).items() if loss.isnan().all()}
        losses = {name: loss for name, loss in losses.items() if name not in empty or loss.nan_to_num(0.0).any()}
        # A loss is one number, summed in fp32: its yardstick can be exact by luck, and nothing pools with it.
        self._compare("loss", losses, runs, losses_of, self._roundoff + FLOOR * FP32_ROUNDOFF, step)
        if all(feature.gives_logits for feature in self._features):
            self._compare("output", outputs, runs, outputs_of, self._roundoff, step)
        # The reference has followed the choices that these led to, so they must be right themselves.
        followed = runs.reference.scores.keys() & runs.yardstick.scores.keys()
        scores = {name: one for name, one in self._reference.choices.scores() if name in followed}
        self._compare("scores", scores, runs, lambda run: run.scores, self._roundoff, step)

    def _check_buffers(self, step: int, after: Snapshot, runs: _Runs) -> None:
        """Running statistics leave a training's loss alone, and decide what the model does afterwards."""
        exact, rounded = runs.reference.buffers[0], runs.yardstick.buffers[0]
        # A mask may hold inf, or a value that becomes inf in 16 bits.
        held = {name: one for name, one in after.buffers.items() if name in exact and rounded[name].isfinite().all()}
        for name, buffer in held.items():
            if not buffer.is_floating_point() and not torch.equal(buffer, exact[name].to(buffer)):
                self._checker.fault("wrong", "is wrong", step=step, quantity="buffer", tensor=name)
        floating = {name: buffer for name, buffer in held.items() if buffer.is_floating_point()}
        self._compare("buffer", floating, runs, lambda run: run.buffers[0], self._roundoff, step)

    def _check_readings(self, step: int, views: Sequence[RankView], runs: _Runs, factors: Sequence[float]) -> None:
        """What the engine's accessors told the training loop."""
        floor, reached = self._gradient_roundoff, runs.reference.reached

        def labelled(rank: int, read: Replayed | RankView) -> dict[str, Tensor]:
            return {f"{name} on rank {rank}": value for name, value in read.gradients.items() if name in reached}

        @functools.cache  # the ranks share them, and a redraw replays the whole step
        def norms(factor: float, seed: int | None) -> tuple[Tensor, Tensor]:
            scaled = runs.scaled(factor)
            both = (scaled.reference, scaled.yardstick) if seed is None else scaled.again(seed)
            exact, rounded = (norm_of_all(self._edited(run.gradients)) for run in both)
            return exact, rounded

        def check_norm(name: str, reported: float) -> None:
            factor = min(factors, key=lambda factor: abs(factor * norms(1.0, None)[0].item() - reported))
            self._checker.compare(
                "gradient norm",
                {name: Triple(torch.tensor(reported, dtype=torch.double), *norms(factor, None))},
                floor + FLOOR * FP32_ROUNDOFF,
                step=step,
                redraw=lambda seed: {name: norms(factor, seed)},
            )

        for rank, view in enumerate(views):
            self._compare("gradient read", labelled(rank, view), runs, functools.partial(labelled, rank), floor, step)
            if view.gradient_norm is not None:
                check_norm(f"rank {rank}", view.gradient_norm)

    def _best_factor(
        self, factors: Sequence[float], names: list[str], before: Snapshot, after: Snapshot, reference: Replayed
    ) -> float:
        """The first, of those that bring the reference's gradients nearest to the applied ones."""
        found = {name: one for name in names if (one := self._updates.gradient(name, before, after)[0]) is not None}

        def distance(factor: float) -> float:
            exact = self._applied(self._edited({name: one * factor for name, one in reference.gradients.items()}))
            return sum((one - exact[name]).square().sum().item() for name, one in found.items())

        return min(factors, key=distance)

    def _compare(
        self, quantity: str, actual: dict[str, Tensor], runs: _Runs, pick: _Pick, floor: float, step: int
    ) -> None:
        exact, rounded = pick(runs.reference), pick(runs.yardstick)
        triples = {name: Triple(value, exact[name], rounded[name]) for name, value in actual.items()}
        self._checker.compare(quantity, triples, floor, step=step, redraw=runs.redraw(pick))

    def _check_gradients(
        self, step: int, names: list[str], before: Snapshot, after: Snapshot, runs: _Runs, batches: Batches
    ) -> None:
        def applied(run: Replayed) -> dict[str, Tensor]:
            return self._applied(self._edited(run.gradients))

        exact, rounded = applied(runs.reference), applied(runs.yardstick)

        def triple(name: str) -> Triple:
            actual, slack = self._updates.gradient(name, before, after)
            return Triple(actual, exact[name], rounded[name], slack)

        @functools.cache
        def replica_gradients() -> list[dict[str, Tensor]]:
            return [
                {name: value.cpu() for name, value in self._reference.replay([one]).gradients.items()}
                for one in batches
            ]

        def explain(name: str, actual: Tensor, bound: float) -> diagnosis.Diagnosis | None:
            if all(name in view.first for view in after.ranks):
                own = [
                    self._updates.gradient(name, before, replace(after, first=view.first))[0] for view in after.ranks
                ]
                if found := diagnosis.blame_reduction([one for one in own if one is not None], exact[name], bound):
                    return found
            shares = [gradients[name].to(actual) / len(batches) for gradients in replica_gradients()]
            return diagnosis.blame_replica(
                actual, shares, bound, "rank" if after.mesh.replica_ranks == 1 else "replica"
            )

        self._checker.compare_lazily(
            "gradient",
            names,
            triple,
            self._gradient_roundoff,
            step=step,
            check_scale=True,
            explain=explain,
            redraw=runs.redraw(applied),
        )

    def _edited(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        for feature in self._features:
            gradients = feature.edited_gradients(gradients)
        return gradients

    def _applied(self, gradients: dict[str, Tensor]) -> dict[str, Tensor]:
        for feature in self._features:
            gradients = feature.applied_gradients(gradients)
        return gradients


def norm_of_all(gradients: dict[str, Tensor]) -> Tensor:
    return torch.stack([gradient.norm() for gradient in gradients.values()]).norm()
