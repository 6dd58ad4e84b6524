"""`UlyssesSPViTAttention`: around one attention, and put into a whole encoder by `auto_wrap_model_for_sp`."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch import Tensor, nn

from dsparity.parity.rule import Checker
from dsparity.processes.job import RAISED_BY
from dsparity.schemas.errors import Unsuited
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.probes.multimodal.sharded import ShardedWork, exported

_BATCH, _HIDDEN, _HEADS = 2, 32, 4
_IMAGE, _PATCH, _LAYERS = 12, 4, 2

#: The `transformers` model, its config, and whether it puts a CLS token before the patches.
_ENCODERS = {
    "clip": ("CLIPVisionModel", "CLIPVisionConfig", True),
    "siglip": ("SiglipVisionModel", "SiglipVisionConfig", False),
    "vit": ("ViTModel", "ViTConfig", True),
}


class _SelfAttention(nn.Module):
    """Returns a pair, as the attentions of `transformers` do."""

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.MultiheadAttention(_HIDDEN, _HEADS, batch_first=True)

    def forward(self, tokens_BSH: Tensor) -> tuple[Tensor, None]:
        return self.heads(tokens_BSH, tokens_BSH, tokens_BSH, need_weights=False)


class _PatchWork(ShardedWork):
    """Every rank holds the CLS token and a run of patches. The first ranks take the patches left over."""

    def __init__(self, context: Context, model: nn.Module, backward: bool, patches: int, cls: bool) -> None:
        group = context.group
        if patches < group.size:
            raise Unsuited(f"needs at most {patches} ranks, one for each patch")
        super().__init__(context, model, backward)
        self.replicated = int(cls)
        run = torch.arange(self.replicated, self.replicated + patches).tensor_split(group.size)[group.rank]
        self.held = [*range(self.replicated), *run.tolist()]

    def positions(self, length: int) -> Sequence[int]:
        return self.held

    def detach_patches(self, tokens_BSH: Tensor) -> Tensor:
        return torch.cat([tokens_BSH[:, : self.replicated], tokens_BSH[:, self.replicated :].detach()], dim=1)


class Attention(_PatchWork):
    """A linear layer and a wrapped attention, or two identities."""

    def __init__(self, context: Context, patches: int, cls: bool, identity: bool, backward: bool) -> None:
        wrapper = exported(context, "UlyssesSPViTAttention")
        parts = {
            "inputs": nn.ParameterDict({"tokens": torch.empty(_BATCH, cls + patches, _HIDDEN)}),
            "stem": nn.Identity() if identity else nn.Linear(_HIDDEN, _HIDDEN),
            "attention": nn.Identity() if identity else _SelfAttention(),
        }
        super().__init__(context, nn.ModuleDict(parts), backward, patches, cls)
        self._wrapped = wrapper(self.model.attention, dist.group.WORLD, has_cls_token=cls)

    def whole(self, model: Any, cut: bool) -> Tensor:
        tokens_BSH = model.stem(model.inputs.tokens)
        return _first(model.attention(self.detach_patches(tokens_BSH) if cut else tokens_BSH))

    def shard(self) -> Tensor:
        return _first(self._wrapped(self.model.stem(self.model.inputs.tokens[:, self.held])))


class Encoder(_PatchWork):
    """A `transformers` vision model. The wrappers expect a shard, so the probe takes one before the first layer."""

    def __init__(self, context: Context, architecture: str, backward: bool) -> None:
        wrap, self._wrapper = exported(context, "auto_wrap_model_for_sp"), exported(context, "UlyssesSPViTAttention")
        model_name, config_name, cls = _ENCODERS[architecture]
        config = getattr(transformers, config_name)(
            hidden_size=_HIDDEN,
            intermediate_size=2 * _HIDDEN,
            num_hidden_layers=_LAYERS,
            num_attention_heads=_HEADS,
            image_size=_IMAGE,
            patch_size=_PATCH,
            vision_use_head=False,
            attn_implementation="sdpa",
        )
        encoder = getattr(transformers, model_name)(config)
        for name, parameter in encoder.named_parameters():
            # Softmax ignores a shift of all keys, so this gradient is rounding noise around zero.
            parameter.requires_grad_(not name.endswith(("k_proj.bias", "key.bias")))
        inputs = nn.ParameterDict({"pixels": torch.empty(_BATCH, 3, _IMAGE, _IMAGE)})
        model = nn.ModuleDict({"inputs": inputs, "encoder": encoder})
        super().__init__(context, model, backward, (_IMAGE // _PATCH) ** 2, cls)
        first_layer = _named(self.model, "Layer")[0]
        first_layer.register_forward_pre_hook(lambda _, arguments: (arguments[0][:, self.held], *arguments[1:]))
        wrap(self.model.encoder, dist.group.WORLD)

    def whole(self, model: Any, cut: bool) -> Tensor:
        for attention in _named(model, "Attention") if cut else ():
            attention.register_forward_pre_hook(self._detach_input, with_kwargs=True)
        return model.encoder(pixel_values=model.inputs.pixels).last_hidden_state

    def shard(self) -> Tensor:
        try:
            return self.model.encoder(pixel_values=self.model.inputs.pixels).last_hidden_state
        except TypeError as error:
            # A function that refuses its arguments gets no frame in the traceback, and blame goes by the frames.
            if self._wrapper.forward.__qualname__ in str(error):
                error.add_note(RAISED_BY + self._wrapper.__module__)
            raise

    def check(self, checker: Checker) -> list[Claim]:
        wrapped = sum(isinstance(module, self._wrapper) for module in self.model.modules())
        claim = Claim.of("every layer's attention is wrapped", wrapped == _LAYERS, f"{wrapped} in {_LAYERS} layers")
        return [claim, *super().check(checker)]

    def _detach_input(self, _: nn.Module, arguments: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if arguments:
            return (self.detach_patches(arguments[0]), *arguments[1:]), options
        return arguments, options | {"hidden_states": self.detach_patches(options["hidden_states"])}


def _named(model: nn.Module, suffix: str) -> list[nn.Module]:
    return [module for module in model.modules() if type(module).__name__.endswith(suffix)]


def _first(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    return result if isinstance(result, Tensor) else result[0]
