"""Judges a training run step by step, starting the reference from DeepSpeed's own weights each time.

Two sound runs left alone drift apart, so comparing whole trajectories would need a bound too wide to catch anything.
"""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from dsparity.parity import diagnosis, optimizer
from dsparity.parity.dtypes import FP32_ROUNDOFF, TORCH, roundoff
from dsparity.parity.replay import Batches, Replayed, Replayer
from dsparity.parity.rule import FLOOR, Ledger, Triple
from dsparity.parity.snapshot import Snapshot, applied_gradient
from dsparity.records.training import Training
from dsparity.records.verdict import Judgement


class TrainingJudge:
    def __init__(
        self,
        training: Training,
        build_model: Callable[[], nn.Module],
        batches: Callable[[int], Batches],
        device: torch.device,
    ) -> None:
        self._training, self._batches, self._device = training, batches, device
        self._precision = training.precision
        self._roundoff = roundoff(TORCH[self._precision.compute])
        model = build_model()
        self._seeded = {
            name: weight.detach().to(TORCH[self._precision.weights], copy=True)
            for name, weight in model.named_parameters()
        }
        self._reference = Replayer(model, device, None)
        self._yardstick = Replayer(build_model(), device, self._precision)
        self._ledger = Ledger()
        self._applied = 0
        self._skipped = 0
        self._steps_ahead = 0

    def judge(self, snapshots: Iterator[Snapshot]) -> Judgement:
        """`snapshots` gives the state before the first step, and then after each."""
        before = next(snapshots)
        sound = self._check_shapes(before, 0)
        if sound:
            self._check_start(before)
        for step, after in enumerate(snapshots, 1):
            # The rest are still taken, so that the ranks can finish.
            sound = sound and not self._ledger.saw_nan and self._check_shapes(after, step)
            if sound:
                self._judge_step(step, before, after)
            before = after
        if self._applied == 0:
            self._ledger.fault("no step was applied")
        return self._ledger.judgement()

    def _judge_step(self, step: int, before: Snapshot, after: Snapshot) -> None:
        batches = self._batches(step)
        self._reference.load(before.weights)
        self._yardstick.load(before.weights)
        reference = self._reference.replay(batches)
        yardstick = self._replay_yardstick(batches)
        self._check_forward(step, after, reference, yardstick)
        if _unchanged(before.masters, after.masters) and _unchanged(before.first, after.first):
            if not self._may_overflow(batches):
                message = "was skipped as if for NaN or inf gradients, but plain PyTorch's are far from overflow"
                self._ledger.fault(f"the update {message}", kind="nan", step=step)
            self._skipped += 1
        else:
            self._applied += 1
            self._check_gradients(step, before, after, reference, yardstick, batches)
            if not self._ledger.saw_nan:
                self._check_update(step, before, after)
        self._check_weights(step, after)

    def _replay_yardstick(self, batches: Batches) -> Replayed:
        """Under the largest loss scale that does not overflow."""
        scale = 2.0**self._precision.loss_scale_power
        while not (replayed := self._yardstick.replay(batches, scale)).is_finite and scale > 1:
            scale /= 2
        return replayed

    def _may_overflow(self, batches: Batches) -> bool:
        """Whether fp16 gradients could overflow, at the largest scale still possible and in any order of summation."""
        # A scaler halves its scale after each overflow, but may let the first go by.
        scale = 2.0 ** (self._precision.loss_scale_power - max(self._skipped - 1, 0))
        headroom = max(len(batches), 2)
        return self._precision.compute == "fp16" and not self._yardstick.replay(batches, scale * headroom).is_finite

    def _check_shapes(self, snapshot: Snapshot, step: int) -> bool:
        parts = {
            "weight": snapshot.weights,
            "master weight": snapshot.masters,
            "first moment": snapshot.first,
            "second moment": snapshot.second,
        }
        for quantity, tensors in parts.items():
            for name, tensor in tensors.items():
                if tensor.shape != (shape := self._seeded[name].shape):
                    self._ledger.fault(
                        f"has shape {tuple(tensor.shape)}, not {tuple(shape)}",
                        step=step,
                        quantity=quantity,
                        tensor=name,
                    )
                    return False
        return True

    def _check_start(self, start: Snapshot) -> None:
        for name, seeded in self._seeded.items():
            if not torch.equal(start.weights[name].to(seeded.dtype), seeded):
                self._ledger.fault("is not what the model was given", step=0, quantity="weight", tensor=name)
            elif not torch.equal(start.masters[name].double(), seeded.double()):
                self._ledger.fault("has moved before the first step", step=0, quantity="master weight", tensor=name)
        self._check_weights(0, start)

    def _check_forward(self, step: int, after: Snapshot, reference: Replayed, yardstick: Replayed) -> None:
        sharing = self._training.sequence_ranks
        losses, outputs = {}, {}
        for rank, view in enumerate(after.ranks):
            replica, position = divmod(rank, sharing)
            for micro, (loss, output) in enumerate(zip(view.losses, view.outputs, strict=True)):
                name = f"rank {rank}" + (f", micro-batch {micro + 1}" if len(view.losses) > 1 else "")
                losses[name] = Triple(loss, reference.losses[replica][micro], yardstick.losses[replica][micro])
                shards = (run.outputs[replica][micro].chunk(sharing, dim=1)[position] for run in (reference, yardstick))
                outputs[name] = Triple(output, *shards)  # type: ignore[arg-type]
        # A loss is one number, summed in fp32: its yardstick can be exact by luck, and nothing pools with it.
        self._ledger.compare("loss", losses, self._roundoff + FLOOR * FP32_ROUNDOFF, step=step)
        self._ledger.compare("output", outputs, self._roundoff, step=step)

    def _check_gradients(
        self, step: int, before: Snapshot, after: Snapshot, reference: Replayed, yardstick: Replayed, batches: Batches
    ) -> None:
        beta = self._training.optimizer.betas[0]

        def triple(name: str) -> Triple:
            if name not in after.first:
                return Triple(None, reference.gradients[name], yardstick.gradients[name])
            # Recovering the gradient magnifies the rounding of the stored moment.
            moment = after.first[name].to(self._device, torch.float64).norm().item()
            slack = 2 * roundoff(self._held_in(after.first[name], TORCH[self._precision.moments])) * moment / (1 - beta)
            return Triple(
                self._gradient(name, before, after), reference.gradients[name], yardstick.gradients[name], slack
            )

        @functools.cache
        def replica_gradients() -> list[dict[str, Tensor]]:
            return [
                {name: value.cpu() for name, value in self._reference.replay([one]).gradients.items()}
                for one in batches
            ]

        def explain(name: str, actual: Tensor, bound: float) -> str | None:
            shares = [gradients[name].to(actual) / len(batches) for gradients in replica_gradients()]
            return diagnosis.blame_replica(
                actual, shares, bound, "rank" if self._training.sequence is None else "replica"
            )

        self._ledger.compare_lazily(
            "gradient", self._seeded, triple, self._roundoff, step=step, check_scale=True, explain=explain
        )

    def _check_update(self, step: int, before: Snapshot, after: Snapshot) -> None:
        """Against float64 Adam fed DeepSpeed's own gradient, as Adam makes a full step of a tiny gradient's error."""
        spec, names = self._training.optimizer, list(after.first)

        @functools.lru_cache(maxsize=1)
        def stepped(name: str, count: int) -> tuple[Triple, Triple]:
            weight = before.masters[name].to(self._device, torch.float64)
            first, second = (
                moments[name].to(weight) if name in moments else torch.zeros_like(weight)
                for moments in (before.first, before.second)
            )
            state = (spec, count, weight, self._gradient(name, before, after), first, second)
            exact, exact_second = optimizer.step(*state, torch.float64)
            rounded, rounded_second = optimizer.step(*state, torch.float32)
            rounded = rounded.to(self._held_in(after.masters[name], TORCH[self._precision.masters]))
            update = Triple(after.masters[name].to(weight) - weight, exact - weight, rounded.double() - weight)
            return update, Triple(after.second[name], exact_second, rounded_second)

        def miss(count: int) -> float:
            update = stepped(names[0], count)[0]
            assert update.actual is not None
            return (update.actual - update.reference).norm().item()

        if not names:
            return
        if self._applied == 1 and miss(2) < miss(1) / 100:
            # Said once, and then allowed for, so that it does not drown whatever else is wrong with the updates.
            self._ledger.fault("Adam's step count is 1 ahead, which shrinks its early updates", step=step)
            self._steps_ahead = 1
        count = self._applied + self._steps_ahead
        # Native optimizers hold the betas in fp32, and 1 - beta magnifies that rounding.
        moments = self._held_in(after.second[names[0]], TORCH[self._precision.moments])
        floor = roundoff(moments) + FP32_ROUNDOFF / (1 - max(spec.betas))
        self._ledger.compare_lazily("update", names, lambda name: stepped(name, count)[0], floor, step=step)
        self._ledger.compare_lazily("second moment", names, lambda name: stepped(name, count)[1], 2 * floor, step=step)

    def _check_weights(self, step: int, snapshot: Snapshot) -> None:
        for name, weight in snapshot.weights.items():
            if not torch.isfinite(weight).all():
                self._ledger.fault("has NaN or inf", kind="nan", step=step, quantity="weight", tensor=name)
            elif not torch.equal(snapshot.masters[name].to(weight.dtype), weight):
                self._ledger.fault(
                    "is not its master weight, rounded", step=step, quantity="working weight", tensor=name
                )
            for rank, view in enumerate(snapshot.ranks):
                if view.checksums[name] != snapshot.ranks[0].checksums[name]:
                    self._ledger.fault(
                        f"on rank {rank} differs from rank 0's", step=step, quantity="weight", tensor=name
                    )

    def _gradient(self, name: str, before: Snapshot, after: Snapshot) -> Tensor:
        return applied_gradient(
            after.first[name].to(self._device), before.first.get(name), self._training.optimizer.betas[0]
        )

    def _held_in(self, state: Tensor, promised: torch.dtype) -> torch.dtype:
        """The dtype that state is held to: the recipe's, except that bf16 without ZeRO promises no fp32 copy."""
        return state.dtype if self._training.stage == 0 and self._precision.weights == "bf16" else promised


def _unchanged(before: dict[str, Tensor], after: dict[str, Tensor]) -> bool:
    return before.keys() == after.keys() and all(torch.equal(before[name], after[name]) for name in before)
