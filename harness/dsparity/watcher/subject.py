"""One engine as the checks share it: its tensors, what its config asks for, and where their events go."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dsparity.capture import parallelism, seams, shards
from dsparity.schemas import spelling
from dsparity.watcher.events import Checked, Event, Finding, Remark
from dsparity.watcher.exchange import Reading
from dsparity.watcher.observing import Guard


class Request:
    """The config as the script gave it. What DeepSpeed made of it is on trial."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config, self._entries = config, dict(spelling.entries(config))

    def get(self, key: str, default: Any = None) -> Any:
        """By dotted key."""
        value = self._entries.get(key)
        return default if value in (None, "auto") else value

    @functools.cached_property
    def dtype(self) -> torch.dtype | None:
        """That of the working weights, where it is not the model's own."""
        if self.get("fp16.enabled"):
            return torch.float16
        return torch.bfloat16 if self.get("bf16.enabled") else None

    @functools.cached_property
    def dtypes(self) -> set[torch.dtype]:
        """Those that it lets a gradient be rounded to on its way."""
        keys = ["communication_data_type", "seq_parallel_communication_data_type", "data_types.grad_accum_dtype"]
        names = [self.get(key, "fp32") for key in keys]
        return {self.dtype or torch.float32, self.autocast or torch.float32, *map(dtype_named, names)}

    @functools.cached_property
    def autocast(self) -> torch.dtype | None:
        return dtype_named(self.get("torch_autocast.dtype", "fp16")) if self.get("torch_autocast.enabled") else None


def dtype_named(name: str) -> torch.dtype:
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(spelling.of_text(name), torch.float32)


class Subject:
    def __init__(self, engine: Any, number: int, request: Request, guard: Guard, given: Iterable[Tensor]) -> None:
        """`given` are the parameters that the script gave the optimizer."""
        self.engine, self.number, self.request, self.guard = engine, number, request, guard
        self.trains = getattr(engine, "basic_optimizer", None) is not None
        #: How many updates have ended, skipped ones too.
        self.steps: int = engine.global_steps
        #: Whether a pipeline is inside `train_batch`, and whether the ranks that share a sequence sum their losses.
        self.is_in_schedule = self.sums_loss = False
        self.has_failed = False
        #: Those of the hooks that were registered while the engine was being made.
        self.hook_ids = range(0)
        #: See `Finding.habits`.
        self.habits = (
            {"pipeline"} if parallelism.is_pipeline(engine) else {"experts"} if engine.has_moe_layers else set()
        )
        self.parameters: dict[str, Tensor] = dict(engine.module.named_parameters())
        self.names = {id(one): name for name, one in self.parameters.items()}
        self.given: dict[str, Tensor] = {}
        self.shards: dict[str, shards.Shard] = {}
        self.places = parallelism.places(engine, self.parameters)
        self._give(given)
        if self.trains and shards.is_known(engine):
            self._find_shards()

    def refresh(self) -> None:
        """A script may add a group to its optimizer at any time."""
        known = {id(one.master) for one in self.shards.values()}
        groups = (group for one in shards.optimizers(self.engine) for group in one.param_groups)
        self._give(one for group in groups for one in group["params"] if id(one) not in known)
        if not shards.is_wrapped(self.engine):
            self._find_shards()

    def is_obstructed(self) -> bool:
        """Whether the engine works in a way that cannot be followed, which is then told."""
        if obstacle := seams.obstacle(self.engine):
            self.doubt(f"the watch cannot follow {obstacle}: try `dsparity check CONFIG`")
        return bool(obstacle)

    def fail(self, quantity: str, symptom: str, words: str, *, here: bool = True, **fields: Any) -> None:
        """`here` says that it is of this rank alone. The step is the one under way, unless the fields name one."""
        fields = {"step": self.steps + 1, "rank": dist.get_rank() if here else None} | fields
        self.tell(Finding(quantity, symptom, words, **fields))

    def doubt(self, text: str) -> None:
        self.tell(Remark("unjudged", text))

    def note(self, text: str) -> None:
        self.tell(Remark("note", text))

    def tell(self, event: Finding | Remark | Checked) -> None:
        if isinstance(event, Finding):
            self.has_failed = True
            event = dataclasses.replace(event, habits=" ".join(sorted(self.habits)))
        self.guard.tell(dataclasses.replace(event, engine=self.number))

    def judge(
        self, topic: str, step: int, reading: Reading, rule: Callable[[Sequence[Reading]], Iterable[Event]]
    ) -> list[Event]:
        """Every rank must call it, and is told what the rule finds in all their readings."""
        topic = f"{topic} of engine {self.number}"
        events = self.guard.exchange.decide(topic, reading, lambda readings: list(rule(readings)))
        for event in events:
            assert isinstance(event, Finding | Remark | Checked)
            self.tell(event if isinstance(event, Remark) else dataclasses.replace(event, step=step))
        return events

    def _find_shards(self) -> None:
        found = shards.of(self.engine)
        self._give(one.parameter for one in found)
        self.shards = {self.names[id(one.parameter)]: one for one in found}

    def _give(self, parameters: Iterable[Tensor]) -> None:
        for one in parameters:
            if id(one) not in self.names:
                name = self.names[id(one)] = f"<parameter {len(self.names) + 1}, outside the model>"
                self.parameters[name] = one
                self.places |= parallelism.places(self.engine, {name: one})
            self.given[self.names[id(one)]] = one
