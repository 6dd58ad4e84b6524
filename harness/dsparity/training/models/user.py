"""Builds a user's own model and its batches."""

import functools
import importlib.util
import itertools
import random
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from dsparity.parity.replay import Batch
from dsparity.schemas.errors import UsageError
from dsparity.schemas.user_models import Architecture, Function, UserModel
from dsparity.training.models import hugging_face, mixture, seeding, widening

_MOST_BATCHES = 64
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


class Adapted(nn.Module):
    """Takes a batch as keywords and returns its loss and an output, whichever way the model itself does."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, **batch: Tensor) -> tuple[Tensor, Tensor]:
        result = self.model(*batch.values()) if "0" in batch else self.model(**batch)
        if isinstance(result, Mapping):
            loss, output = result.get("loss"), result.get("logits")
        elif isinstance(result, tuple | list):
            loss, output = (*result, None, None)[:2]
        else:
            loss, output = getattr(result, "loss", result), getattr(result, "logits", None)
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.is_floating_point()):
            raise UsageError("the model must return its loss: alone, first in a tuple, or as `loss` in its output")
        if not (isinstance(output, Tensor) and output.is_floating_point() and output.dim() > 1):
            output = loss.new_empty(0, 0)
        return loss.reshape(()), output


def seeded(spec: UserModel, seed: int) -> nn.Module:
    """The same in every process. It takes a batch as keywords, and returns its loss and an output tensor."""
    source = spec.source
    inner = hugging_face.seeded(source, seed) if isinstance(source, Architecture) else _call(source, seed)[0]
    model = Adapted(inner).to("cpu", torch.float32).train()
    for module in model.modules():
        if isinstance(module, _DROPOUTS):
            module.p = 0.0
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0
    with torch.no_grad():
        for tensor in model.parameters():
            if tensor.is_floating_point():
                tensor.copy_(_rounded(tensor))
    for name in spec.inert:
        model.get_parameter(name).requires_grad_(False)
    if spec.in_fp32:
        widening.compute_in_fp32(model)
    return model


def batch(spec: UserModel, random: Generator) -> Batch:
    if isinstance(spec.source, Architecture):
        return hugging_face.batch(spec.source, spec.batch, random)
    found = batches_of(spec.source)
    return {key: value.clone() for key, value in found[int(torch.randint(len(found), (), generator=random))].items()}


def in_16_bits(source: Function) -> dict[str, str]:
    """Of a model that also trains parameters in fp32. For any other, the config alone decides the precision."""
    names = {torch.bfloat16: "bf16", torch.float16: "fp16"}
    named = dict(Adapted(_call(source, 0)[0]).named_parameters())
    mixed = any(one.requires_grad and one.dtype == torch.float32 for one in named.values())
    return {name: names[one.dtype] for name, one in named.items() if mixed and one.dtype in names}


@functools.cache
def batches_of(source: Function) -> list[Batch]:
    """The first of them. Inputs that the model takes by position have the keys "0", "1" and so on."""
    found = []
    for one in itertools.islice(_call(source, 0)[1], _MOST_BATCHES):
        values = [one] if isinstance(one, Tensor) else one
        named = dict(one) if isinstance(one, Mapping) else {str(place): item for place, item in enumerate(values)}
        if not named or not all(isinstance(value, Tensor) for value in named.values()):
            raise UsageError("each batch must be a tensor, or a dict or tuple of tensors")
        found.append({key: _rounded(value.detach().cpu()) for key, value in named.items()})
    return found


def _rounded(tensor: Tensor) -> Tensor:
    """Values beyond fp16's range, such as a mask's, stay as they are."""
    if not tensor.is_floating_point():
        return tensor
    rounded = seeding.exact_in_16_bits(tensor)
    return rounded.where(rounded.isfinite(), tensor)


def _call(source: Function, seed: int) -> tuple[nn.Module, Iterable[Any]]:
    function = getattr(_module(Path(source.file)), source.function, None)
    if not callable(function):
        raise UsageError(f"{Path(source.file).name} has no function `{source.function}`")
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    result = function()
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], nn.Module)):
        raise UsageError("the function must return a torch.nn.Module and its batches")
    if isinstance(result[1], Mapping | Tensor) or not hasattr(result[1], "__iter__"):
        raise UsageError("the batches must be a list, a generator or a DataLoader")
    mixture.make_plain(result[0])
    return result[0], result[1]


@functools.cache
def _module(file: Path) -> Any:
    """Imported as `python FILE` would, so that it finds the modules beside it."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(file.parent))
    spec = importlib.util.spec_from_file_location("_dsparity_user_model", file)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
