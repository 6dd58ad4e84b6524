"""`fp16.auto_cast`. The loop's own inputs come in the weights' dtype, so it takes a pass of its own to see it act."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dsparity.schemas.training import Training
from dsparity.schemas.verdict import Effect
from dsparity.training.features.feature import Feature

_KEY = "fp16.auto_cast"


class InputCasting(Feature):
    @classmethod
    def is_on(cls, training: Training) -> bool:
        return bool(training.settings.get(_KEY)) and training.model.kind == "blocks" and not training.pipeline

    def effects(self) -> Iterator[Effect]:
        import torch

        engine, sizes = self.rank.engine, dict[str, int]()

        def look(_model: Any, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
            sizes.update(position=inputs[-1].itemsize, keyword=named["reorder"].itemsize)

        # The model asks of these two flags only whether they are given.
        tokens, flag = torch.zeros(1, 2, dtype=torch.long, device=engine.device), torch.ones(1)
        engine.eval()
        with torch.no_grad(), engine.module.register_forward_pre_hook(look, with_kwargs=True):
            engine(tokens, tokens, None, None, flag, reorder=flag)
        engine.train()
        for way, size in sizes.items():
            statement = f"an fp32 input that is given by {way} arrives in fp16"
            yield Effect(option=_KEY, statement=statement, shown=size == 2, owed=True)
