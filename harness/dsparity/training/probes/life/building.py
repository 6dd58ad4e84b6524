"""A model of `transformers` that is built or loaded under stage 3 must be the one that it is without DeepSpeed."""

import math
from collections import defaultdict
from typing import Any, Literal

import deepspeed
import torch
import torch.distributed as dist
import transformers
from torch import Tensor, nn

from dsparity.capture import engine_state
from dsparity.parity.dtypes import FP32_ROUNDOFF
from dsparity.parity.rule import Checker, Triple
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.probes.life import architectures, libraries
from dsparity.training.probes.life.architectures import ARCHITECTURES, VOCABULARY
from dsparity.training.probes.probe import ProbeWork

Way = Literal["from-config", "pretrained", "new-head", "resized", "adapter", "saved-adapter"]

#: A random tensor's mean and deviation may be so many standard errors from those of the same tensor without DeepSpeed.
_STANDARD_ERRORS = 7.0
#: So many builds without DeepSpeed show which elements are random, and how they spread.
_BUILDS = 4
_ADDED_TOKENS = 13


class Building(ProbeWork):
    def __init__(self, context: Context, architecture: str, way: Way) -> None:
        libraries.require("accelerate", *(["peft"] if "adapter" in way else []))
        self._context, self._name, self._way = context, architecture, way
        if context.group.rank == 0:
            self._save()
        context.group.barrier()

    def check(self, checker: Checker) -> list[Claim]:
        from transformers.integrations import HfDeepSpeedConfig

        context, zero = self._context, {"stage": 3, "stage3_param_persistence_threshold": 0, "reduce_bucket_size": 1000}
        plain = [self._build(context.seed + 1 + number) for number in range(_BUILDS)]
        config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False)
        with libraries.against_deepspeed():
            self._kept_alive = HfDeepSpeedConfig(config)
            model = self._build(context.seed)
            is_partitioned = any(one.numel() == 0 for one in model.parameters())
            optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad])
            engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
            weights = {
                name: engine_state.working_weight(one).cpu()
                for name, one in model.named_parameters(remove_duplicate=False)
            }
            buffers = {name: one.cpu() for name, one in model.named_buffers(remove_duplicate=False)}
            _check_start(
                checker, "weight", weights, [dict(one.named_parameters(remove_duplicate=False)) for one in plain]
            )
            _check_start(checker, "buffer", buffers, [dict(one.named_buffers(remove_duplicate=False)) for one in plain])
            if not checker.judgement().faults:
                self._check_logits(checker, engine, plain[0], weights)
        for names in _ties(plain[0]) ^ _ties(model):
            words = f"is {'not ' if names in _ties(plain[0]) else ''}tied to {names[1]}, unlike without DeepSpeed"
            checker.fault("not-as-given", words, quantity="tie", tensor=names[0])
        return [Claim.of("stage 3 partitioned the model as it was built", is_partitioned, "whole parameters")]

    def _save(self) -> None:
        """With no weight left as a constructor would make it."""
        torch.manual_seed(self._context.seed)
        model = architectures.class_of(self._name).from_config(architectures.config_of(self._name))
        _jitter(model).save_pretrained("model")
        if self._way == "saved-adapter":
            _jitter(libraries.with_lora(model, ARCHITECTURES[self._name].targets)).save_pretrained("adapter")

    def _build(self, seed: int) -> Any:
        torch.manual_seed(seed)
        kind = (
            transformers.AutoModelForSequenceClassification
            if self._way == "new-head"
            else architectures.class_of(self._name)
        )
        if self._way == "from-config":
            return kind.from_config(architectures.config_of(self._name))
        model = kind.from_pretrained("model", **({"num_labels": 16} if self._way == "new-head" else {}))
        if self._way == "resized":
            model.resize_token_embeddings(VOCABULARY + _ADDED_TOKENS)
        if self._way == "saved-adapter":
            import peft

            return peft.PeftModel.from_pretrained(model, "adapter", is_trainable=True)
        return libraries.with_lora(model, ARCHITECTURES[self._name].targets) if self._way == "adapter" else model

    def _check_logits(self, checker: Checker, engine: Any, plain: nn.Module, weights: dict[str, Tensor]) -> None:
        """With the same weights, so that only what else the two were built with can differ."""
        tokens = torch.arange(3, 19).view(2, 8).index_fill(1, torch.tensor(7), 2)
        with torch.no_grad():
            for name, one in plain.named_parameters():
                one.copy_(weights[name])

            def logits(model: Any, device: Any = "cpu") -> Tensor:
                inputs = ["input_ids", *(["decoder_input_ids"] if plain.config.is_encoder_decoder else [])]  # type: ignore[union-attr]
                model.eval()
                return model(**dict.fromkeys(inputs, tokens.to(device))).logits.cpu()

            rounded = logits(plain)
            found = Triple(logits(engine, engine.device), libraries.in_float64(plain, logits), rounded)
        checker.compare("output", {"the first batch": found}, FP32_ROUNDOFF)


def _check_start(checker: Checker, quantity: str, found: dict[str, Tensor], plain: list[dict[str, Any]]) -> None:
    """An element that is the same in every plain build must be that. The others must spread as theirs do."""
    for name, first in plain[0].items():
        builds, own = torch.stack([one[name].detach() for one in plain]).double(), found.get(name)
        if own is None or own.shape != first.shape:
            words = "is missing" if own is None else f"has shape {tuple(own.shape)}, not {tuple(first.shape)}"
            checker.fault("missing" if own is None else "shape", words, quantity=quantity, tensor=name)
            continue
        is_fixed = (builds == builds[0]).all(dim=0)
        if own.dtype != first.dtype or not torch.equal(own[is_fixed].double(), builds[0][is_fixed]):
            checker.fault("not-as-given", "is not what it is without DeepSpeed", quantity=quantity, tensor=name)
        elif unlike := _unlike(own[~is_fixed].double(), builds[:, ~is_fixed]):
            checker.fault("spread", unlike, quantity=quantity, tensor=name)


def _unlike(drawn: Tensor, usual: Tensor) -> str | None:
    """`usual` has a row for each build. A mean's standard error is a deviation's times the square root of 2."""
    if drawn.numel() < 2:
        return None
    allowed = _STANDARD_ERRORS * math.sqrt((1 + 1 / len(usual)) / drawn.numel())
    mean, spread, own = usual.mean().item(), usual.std().item(), drawn.std().item()
    if own and abs(drawn.mean() - mean) <= allowed * spread and abs(math.log(own / spread)) <= allowed / math.sqrt(2):
        return None
    return f"starts at {drawn.mean():.2g} ± {own:.2g}, and without DeepSpeed at {mean:.2g} ± {spread:.2g}"


def _ties(model: nn.Module) -> set[tuple[str, ...]]:
    names = defaultdict(list)
    for name, one in model.named_parameters(remove_duplicate=False):
        names[id(one)].append(name)
    return {tuple(own) for own in names.values() if len(own) > 1}


def _jitter(model: Any) -> Any:
    for one in model.parameters():
        one.data += torch.randn_like(one) / 16
    return model
