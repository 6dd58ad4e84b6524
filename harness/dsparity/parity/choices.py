"""Lets the reference follow a run where rounding decides: a ReLU near 0, or a router between two equal experts.

Such a choice makes the gradient jump, and either side of it is right. The run notes what it chose from which scores.
The reference finds the note by those scores, whatever code made them, and takes the choice only if it is as good as
its own but for rounding.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

#: Two scores are tied within this many roundoffs of their size. Each layer before them has added its own.
TIE = 32
#: Sums in fp32 lose more than one roundoff.
_LEAST_ROUNDOFF = 2.0**-20
#: A rank notes no more scores than this in a step. Later choices are the reference's own.
_MOST_ELEMENTS = 2**24
#: Scores are recognised by so many of their elements, within this share of their spread.
_SAMPLE, _ALIKE = 256, 0.25
_RELUS = (aten.relu.default, aten.relu_.default)
_RANKINGS = (aten.topk.default, aten.argmax.default, aten.max.dim, aten.sort.default, aten.sort.stable)
_POOL = aten.max_pool2d_with_indices.default


@dataclass
class Choice:
    operator: str
    scores: Tensor
    #: What a ranking picked, best first.
    indices: Tensor | None


class Noting(TorchDispatchMode):
    """In a rank's forward pass. It changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._choices: list[Choice] = []
        self._elements = 0

    @classmethod
    def around(cls, model: torch.nn.Module) -> "Noting":
        noting = cls()

        def enter(*_: object) -> None:
            noting.__enter__()

        model.register_forward_pre_hook(enter)
        model.register_forward_hook(lambda *_: noting.__exit__(None, None, None), always_call=True)
        return noting

    def take(self) -> list[Choice]:
        taken, self._choices, self._elements = self._choices, [], 0
        return taken

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _chooses(func, args, kwargs) or self._elements + args[0].numel() > _MOST_ELEMENTS:
            return func(*args, **kwargs)
        scores, result = args[0].detach().to("cpu", copy=True), func(*args, **kwargs)
        indices = None if func in _RELUS else _indices(func, args, kwargs, result).to("cpu", copy=True)
        self._choices.append(Choice(_name(func), scores, indices))
        self._elements += scores.numel()
        return result


class Made:
    """Every rank's choices in one step."""

    def __init__(self, by_rank: Sequence[Sequence[Choice]] = (), roundoff: float = 0.0) -> None:
        self.tolerance = TIE * max(roundoff, _LEAST_ROUNDOFF)
        self._kinds: dict[tuple[str, torch.Size], list[tuple[str, Choice, Tensor]]] = {}
        for rank, choices in enumerate(by_rank):
            for number, choice in enumerate(choices, 1):
                entry = f"choice {number} ({choice.operator}) on rank {rank}", choice, _sample(choice.scores)
                self._kinds.setdefault((choice.operator, choice.scores.shape), []).append(entry)

    def following(self, scores: dict[str, Tensor]) -> contextlib.AbstractContextManager[Any]:
        """`scores` gains what is ranked inside the block, by the name of the run's choice."""
        return _Following(self, scores) if self._kinds else contextlib.nullcontext()

    def scores(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, _finite(choice.scores)) for kind in self._kinds.values() for name, choice, _ in kind)

    def find(self, operator: str, scores: Tensor) -> list[tuple[str, Choice]]:
        """Those that were made from these scores, in order. A balancing loss ranks a router's again."""
        if not (entries := self._kinds.get((operator, scores.shape))):
            return []
        own = _sample(scores)
        distances = (torch.stack([sample for _, _, sample in entries]) - own).norm(dim=1)
        near = distances <= torch.minimum(2 * distances.min(), _ALIKE * (own - own.mean()).norm())
        return [entry[:2] for entry, is_near in zip(entries, near.tolist(), strict=True) if is_near]


class _Following(TorchDispatchMode):
    def __init__(self, made: Made, scores: dict[str, Tensor]) -> None:
        super().__init__()
        self._made, self._scores, self._uses = made, scores, Counter[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (_chooses(func, args, kwargs) and (found := self._made.find(_name(func), args[0]))):
            return func(*args, **kwargs)
        (name, choice), scores = min(found, key=lambda one: self._uses[one[0]]), args[0]
        self._uses[name] += 1
        if choice.indices is None:
            tied, on = scores.abs() <= self._slack(scores, scores), choice.scores.to(scores.device) > 0
            result = func(*args, **kwargs)
            # Backward goes by whether the result is above 0.
            return result.copy_(result.where(~tied, result.clamp(min=torch.finfo(result.dtype).tiny) * on))
        if scores.is_floating_point() and func is not _POOL:  # whose scores are judged as they flow on
            self._scores.setdefault(name, _finite(scores))
        result = func(*args, **kwargs)
        own, theirs = _indices(func, args, kwargs, result), choice.indices.to(scores.device)
        if own.shape != theirs.shape:
            return result
        ranked, dim = (scores.flatten(-2), -1) if func is _POOL else (scores, _dim(func, args, kwargs))
        if func is _POOL:
            own, theirs = own.flatten(-2), theirs.flatten(-2)
        best, chosen = ranked.gather(dim, own), ranked.gather(dim, theirs)
        tied = (best == chosen) | ((best - chosen).abs() <= self._slack(scores, best))
        indices = theirs.where(tied if func is _POOL else tied.all(dim, keepdim=True), own)
        if isinstance(result, Tensor):
            return indices.view_as(result)
        return result[0].copy_(ranked.gather(dim, indices).view_as(result[0])), indices.view_as(result[1])

    def _slack(self, scores: Tensor, values: Tensor) -> Tensor | float:
        if not scores.is_floating_point():
            return 0.0
        return self._made.tolerance * (_finite(scores).square().mean().sqrt() + _finite(values).abs())


def _chooses(func: Any, args: Any, kwargs: Any) -> bool:
    if func in _RELUS or func is _POOL:
        return args[0].is_floating_point() and args[0].numel() > 0
    ranks = func in _RANKINGS and args[0].dim() > 0 and args[0].numel() > 0 and args[0].dtype != torch.bool
    return ranks and _dim(func, args, kwargs) is not None


def _name(func: Any) -> str:
    return func.overloadpacket.__name__.rstrip("_")


def _dim(func: Any, args: Any, kwargs: Any) -> Any:
    place, argument = next(item for item in enumerate(func._schema.arguments) if item[1].name == "dim")
    return args[place] if place < len(args) else kwargs.get("dim", argument.default_value)


def _indices(func: Any, args: Any, kwargs: Any, result: Any) -> Tensor:
    """With the dimension that was ranked, and in order even if that was not asked for."""
    indices = result if isinstance(result, Tensor) else result[1]
    if func is _POOL:
        return indices
    dim = _dim(func, args, kwargs)
    if func is aten.topk.default and not (args[4] if len(args) > 4 else kwargs.get("sorted", True)):
        return indices.gather(dim, result[0].sort(dim=dim, descending=args[3], stable=True).indices)
    return indices if indices.dim() == args[0].dim() else indices.unsqueeze(dim)


def _finite(scores: Tensor) -> Tensor:
    """A score that is masked out counts as 0."""
    return scores.detach().double().nan_to_num(0, 0, 0)


def _sample(scores: Tensor) -> Tensor:
    step = scores.numel() // _SAMPLE | 1  # odd, so that it does not keep to one column
    return _finite(scores.flatten()[::step]).cpu()
