"""Made-up images for a vision-language model, in the layouts that such models take."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dsparity.parity.replay import Batch
from dsparity.schemas.models import IGNORED
from dsparity.schemas.user_models import Architecture

Noise = Callable[..., Tensor]


def shape(config: dict[str, Any]) -> tuple[int, ...]:
    """Channels, height and width."""
    vision = config.get("vision_config") or config
    size = vision.get("image_size", 64)
    return vision.get("num_channels", 3), *((size, size) if isinstance(size, int) else size)


def beside(source: Architecture, tokens: Tensor, noise: Noise) -> Batch:
    """A batch of these rows of text, each with an image."""
    config: dict[str, Any] = source.config
    rows, labels = len(tokens), tokens.clone()
    batch = {"input_ids": tokens, "labels": labels}
    marks = torch.zeros_like(tokens)
    if count := source.image_tokens:
        tokens[:, 1 : 1 + count] = config["image_token_id" if "image_token_id" in config else "image_token_index"]
        labels[:, 1 : 1 + count], marks[:, 1 : 1 + count] = IGNORED, 1
    if source.image_layout == "patches":  # all those of a batch in one list
        vision = config["vision_config"]
        side = 2 * vision["spatial_merge_size"]
        patch = math.prod((vision.get("in_channels", 3), vision["temporal_patch_size"], vision["patch_size"] ** 2))
        grid = {"image_grid_thw": torch.tensor([[1, side, side]] * rows), "mm_token_type_ids": marks}
        return batch | grid | {"pixel_values": noise(rows * side**2, patch)}
    if "mm_tokens_per_image" in config:
        batch["token_type_ids"] = marks
    if source.image_layout in ("sized", "tiles"):
        batch["image_sizes"] = torch.tensor([shape(config)[1:]] * rows)
    # Tiles are the whole image and then its one part.
    parts = {"stacked": (1,), "tiles": (2,)}.get(source.image_layout or "", ())
    return batch | {"pixel_values": noise(rows, *parts, *shape(config))}
