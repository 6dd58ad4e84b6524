"""The entry of a process that tries a user's model in plain PyTorch, before any rank depends on it."""

import contextlib
import hashlib
import itertools
import math
import sys
from pathlib import Path
from typing import Any, get_args

import torch
import transformers
from torch import nn

from dsparity.parity.replay import Replayer
from dsparity.schemas.errors import UsageError
from dsparity.schemas.user_models import Architecture, Function, ImageLayout, UserModel, digest_of
from dsparity.training.models import hugging_face, seeding, user
from dsparity.training.models.mixture import Mixture

#: With fewer, ranks would too often draw the same batch, and a missing reduction would not show.
_FEWEST_BATCHES = 4
#: The elements of a tensor whose shards DeepSpeed swaps.
_SWAPPED = 2**20
#: A float64 gradient this much smaller than the largest is nothing but rounding.
_INERT = 1e-12


def main(payload: dict[str, Any]) -> dict[str, Any]:
    spec = UserModel.model_validate(payload["model"])
    if isinstance(spec.source, Architecture):
        spec = spec.replace(source=hugging_face.prepared(spec.source, shrink=payload["shrink"], wide=payload["swaps"]))
        spec = _with_image(spec)
    else:
        spec = spec.replace(batch=_rows(spec.source), dtypes=user.in_16_bits(spec.source))
    model = user.seeded(spec, 0)
    sizes = [parameter.numel() for parameter in model.parameters()]
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UsageError("the model has no parameter to train")
    if payload["swaps"] and sum(size for size in sizes if size >= _SWAPPED) < 0.6 * sum(sizes):
        raise UsageError(
            f"DeepSpeed would not swap so small a model: most of it must be in tensors of {_SWAPPED:,} elements"
        )
    if isinstance(spec.source, Function):
        _require_repeatable(spec, model)
    found = {"inert": _inert(spec, model), "takes_labels": _takes_labels(spec, model), "digests": _digests(spec)}
    found["counts_tokens"] = found["takes_labels"] and _counts_tokens(spec)
    found["has_adapters"] = any(type(module).__module__.startswith("peft.") for module in model.modules())
    if mixtures := [module for module in model.modules() if isinstance(module, Mixture)]:
        experts = [expert for mixture in mixtures for expert in mixture.experts]
        found["expert_parameters"] = sum(one.numel() for expert in experts for one in expert.parameters())
        found["expert_ranks"] = math.gcd(*(mixture.ranks for mixture in mixtures))
    trained = any(model.get_parameter(name).requires_grad for name in spec.dtypes)
    return spec.replace(parameters=sum(sizes), trains_in_16_bits=trained, **found).model_dump(mode="json")


def _with_image(spec: UserModel) -> UserModel:
    """No config states an image's layout or how many tokens it becomes, and the model refuses wrong ones."""
    assert isinstance(spec.source, Architecture)
    if spec.source.task != "vision-language":
        return spec
    model = user.seeded(spec, 0)
    for layout, count in itertools.product(get_args(ImageLayout), range(hugging_face.MOST_IMAGE_TOKENS, -1, -1)):
        tried = spec.replace(source=spec.source.replace(image_tokens=count, image_layout=layout))
        with contextlib.suppress(Exception), torch.no_grad():
            batch = user.batch(tried, seeding.generator(0))
            loss, with_another_image = model(**batch)[0], model(**batch | {"pixel_values": -batch["pixel_values"]})[0]
            if (loss - with_another_image).abs() > 0:
                return tried
    return spec


def _counts_tokens(spec: UserModel) -> bool:
    model, batch = user.seeded(spec, 0), user.batch(spec, seeding.generator(0))
    with contextlib.suppress(TypeError), torch.no_grad():
        return bool(model(**batch, num_items_in_batch=torch.tensor(10**9))[0] < model(**batch)[0] / 2)
    return False


def _takes_labels(spec: UserModel, model: nn.Module) -> bool:
    batch = user.batch(spec, seeding.generator(0))
    is_transformers = any(isinstance(module, transformers.PreTrainedModel) for module in model.modules())
    return "labels" in batch and is_transformers and hasattr(model.model, "config")


def _rows(source: Function) -> int:
    batches = user.batches_of(source)
    distinct = set(map(_digest, batches))
    if len(distinct) < _FEWEST_BATCHES:
        raise UsageError(
            f"it gives {len(distinct)} different batches, and ranks need {_FEWEST_BATCHES} or more to draw from"
        )
    return next((len(value) for value in batches[0].values() if value.dim()), 1)


def _require_repeatable(spec: UserModel, model: nn.Module) -> None:
    """Every rank and the reference each call the function, and must get the same from it."""
    assert isinstance(spec.source, Function)
    first, again = user.batches_of(spec.source), user.batches_of.__wrapped__(spec.source)
    if list(map(_digest, first)) != list(map(_digest, again)):
        raise UsageError("its batches differ from one call to the next: seed whatever makes them")
    other = user.seeded(spec, 0)
    if other.model is model.model or _digest(other.state_dict()) != _digest(model.state_dict()):
        raise UsageError("it must build a new model at each call, with weights that follow from torch's seed")


def _inert(spec: UserModel, model: nn.Module) -> tuple[str, ...]:
    replayer = Replayer(model, torch.device("cpu"), None)
    batches = [[user.batch(spec, seeding.generator(key))] for key in range(2)]
    replayed = replayer.replay(batches)
    if not replayed.is_finite:
        raise UsageError("its gradients are not finite in float64")
    if not torch.equal(replayed.losses[0][0], replayer.replay(batches[:1]).losses[0][0]):
        raise UsageError("its loss on one batch differs from one call to the next: turn off what is random in it")
    norms = {name: gradient.norm().item() for name, gradient in replayed.gradients.items()}
    return tuple(name for name, norm in norms.items() if 0 < norm < _INERT * max(norms.values()))


def _digest(tensors: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors.values():
        if isinstance(tensor, torch.Tensor):
            digest.update(tensor.detach().double().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _digests(spec: UserModel) -> dict[str, str]:
    """Of the user's file, and of the modules that it imported from beside it."""
    if isinstance(spec.source, Architecture):
        files = list(Path(spec.source.code).glob("*.py")) if spec.source.code else []
    else:
        folder = Path(spec.source.file).parent
        named = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        files = [file for file in map(Path, filter(None, named)) if _is_own(file, folder)]
    return {str(file): digest_of(file) for file in sorted(set(files))}


def _is_own(file: Path, folder: Path) -> bool:
    return file.is_relative_to(folder) and "site-packages" not in file.parts and file.is_file()
