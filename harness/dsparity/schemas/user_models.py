"""A user's own model, as data. `models/user.py` builds it."""

import hashlib
import math
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from dsparity.schemas.base import Data

#: `image-text` matches images with their captions, as CLIP does.
Task = Literal["causal", "masked", "seq2seq", "vision-language", "image-text", "image", "speech", "ctc", "audio"]
ImageLayout = Literal["patches", "plain", "sized", "stacked", "tiles"]


def as_finite(constant: str) -> float:
    """A config's "no limit", as a number that JSON holds."""
    return math.copysign(1e30, float(constant))


class Architecture(Data):
    """A `transformers` model, built from its config alone."""

    kind: Literal["architecture"] = "architecture"
    name: str
    config: dict[str, JsonValue]
    task: Task = "causal"
    #: How many tokens of a row stand for its image.
    image_tokens: int = 0
    #: With None, a vision-language model gets text alone.
    image_layout: ImageLayout | None = None
    #: The folder of its remote code, where it has some and the user trusts it.
    code: str | None = None


class Function(Data):
    """A function in a user's file, which returns a model and its batches."""

    kind: Literal["file"] = "file"
    name: str
    file: str
    function: str


class UserModel(Data):
    kind: Literal["user"] = "user"
    source: Annotated[Architecture | Function, Field(discriminator="kind")]
    #: Rows in a micro-batch.
    batch: int
    #: Elements in all its parameters, tied ones counted once.
    parameters: int
    #: Parameters whose gradient is zero in exact arithmetic. A run has only rounding there, so they are frozen.
    inert: tuple[str, ...] = ()
    #: The parameters that were given in 16 bits beside others in fp32, and whether any of them is trained.
    dtypes: dict[str, Literal["bf16", "fp16"]] = Field(default_factory=dict)
    trains_in_16_bits: bool = False
    #: Whether it is a `transformers` model that gets `labels` by keyword and gives logits, as the Trainer needs.
    takes_labels: bool = False
    #: Whether it divides its loss by the Trainer's `num_items_in_batch`.
    counts_tokens: bool = False
    #: Whether it has PEFT's adapters.
    has_adapters: bool = False
    #: Whether it computes in fp32, whatever the dtype of its weights and gradients.
    in_fp32: bool = False
    #: Each is the name of a trait.
    options: tuple[str, ...] = ()
    #: Of its `deepspeed.moe` layers, if it has any: the experts' elements, and what divides every `ep_size`.
    expert_parameters: int = 0
    expert_ranks: int = 0
    #: A hash of each file of the user's code that it was built with.
    digests: dict[str, str] = Field(default_factory=dict)


def digest_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16] if file.is_file() else ""
