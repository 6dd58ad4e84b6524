"""The adapters that put visual tokens into a text sequence and shard the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dsparity.schemas.errors import Unsuited
from dsparity.training.loops.work import Context
from dsparity.training.probes.multimodal.sharded import ShardedWork, exported

_VISUAL_TOKENS, _VISUAL_WIDTH, _HIDDEN = 24, 20, 16
#: With one image each fuses to an odd length, which needs padding.
_TEXT_LENGTH = {"llava": 12, "internvl": 37, "qwen2vl": 37}
#: None is a default of the adapters', so an ignored argument shows.
_WORD, _IMAGE, _START, _END = 1, 901, 902, 903

_ADAPTERS: dict[str, tuple[str, dict[str, int]]] = {
    "llava": ("LlavaFusionAdapter", {"image_token_id": _IMAGE}),
    "internvl": ("InternVLFusionAdapter", {"image_token_id": _IMAGE}),
    "qwen2vl": ("Qwen2VLFusionAdapter", {"vision_start_token_id": _START, "vision_end_token_id": _END}),
}


@dataclass(frozen=True)
class Prompt:
    """Token ids, and the fused sequence that they stand for. Both are written at once, so nothing is searched for."""

    ids: list[int]
    #: For each fused position, its row in the text embeddings followed by the visual tokens.
    sources: list[int]


def prompt(adapter: str, images: int, lead: int) -> Prompt:
    """`lead` words, then each image with a word after it, then words to the end."""
    length = _TEXT_LENGTH[adapter]
    ids: list[int] = []
    sources: list[int] = []

    def keep(*tokens: int) -> None:
        sources.extend(range(len(ids), len(ids) + len(tokens)))
        ids.extend(tokens)

    keep(*[_WORD] * lead)
    for image in range(images):
        size = _VISUAL_TOKENS // images
        if adapter != "llava":
            keep(_START)
        ids.extend([_IMAGE] * (1 if adapter == "llava" else size))
        sources.extend(range(length + image * size, length + (image + 1) * size))
        if adapter != "llava":
            keep(_END)
        keep(_WORD)
    keep(*[_WORD] * (length - len(ids)))
    return Prompt(ids, sources)


class Fusion(ShardedWork):
    """`images` says how many images each sample of the batch has."""

    def __init__(self, context: Context, adapter: str, images: list[int], identity: bool, backward: bool) -> None:
        name, options = _ADAPTERS[adapter]
        wrapper = exported(context, name)
        if _VISUAL_TOKENS % context.group.size:
            raise Unsuited(f"needs a number of ranks that divides {_VISUAL_TOKENS}")
        inputs = {
            "visual": torch.empty(len(images), _VISUAL_TOKENS, _HIDDEN if identity else _VISUAL_WIDTH),
            "text": torch.empty(len(images), _TEXT_LENGTH[adapter], _HIDDEN),
        }
        layers = () if identity else (nn.Linear(_VISUAL_WIDTH, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, _HIDDEN))
        model = nn.ModuleDict({"inputs": nn.ParameterDict(inputs), "projection": nn.Sequential(*layers)})
        super().__init__(context, model, backward)
        self.exchanges = any(images)
        # Each sample's first image is at another place, and the third's is at the very start.
        self._prompts = [prompt(adapter, count, (3, 5, 0)[index % 3]) for index, count in enumerate(images)]
        self._ids = torch.tensor([one.ids for one in self._prompts], device=context.group.device)
        self._adapter = wrapper(self.model.projection, dist.group.WORLD, **options)

    def whole(self, model: Any, cut: bool) -> Tensor:
        visual_BVH = model.projection(model.inputs.visual)
        rows_BSH = torch.cat([model.inputs.text, visual_BVH.detach() if cut else visual_BVH], dim=1)
        fused = [rows_SH[one.sources] for rows_SH, one in zip(rows_BSH, self._prompts, strict=True)]
        return pad_sequence(fused, batch_first=True)

    def shard(self) -> Tensor:
        group, inputs = self.context.group, self.model.inputs
        return self._adapter(inputs.visual.chunk(group.size, dim=1)[group.rank], inputs.text, self._ids)

    def positions(self, length: int) -> Sequence[int]:
        group = self.context.group
        share = math.ceil(length / group.size)
        return range(group.rank * share, (group.rank + 1) * share)
