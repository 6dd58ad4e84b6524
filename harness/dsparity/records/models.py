"""The built-in models, as data."""

from typing import Literal

from dsparity.records.base import Data


class Mlp(Data):
    """A classifier of GELU layers under cross-entropy."""

    kind: Literal["mlp"] = "mlp"
    inputs: int = 32
    width: int = 64
    depth: int = 5
    classes: int = 16
    batch: int = 16

    @property
    def parameters(self) -> int:
        return (self.inputs + 1) * self.width + (self.width + 1) * ((self.depth - 1) * self.width + self.classes)


class Llama(Data):
    """A `transformers` Llama under its causal loss."""

    kind: Literal["llama"] = "llama"
    vocabulary: int = 256
    hidden: int = 64
    intermediate: int = 128
    layers: int = 2
    heads: int = 4
    kv_heads: int = 4
    batch: int = 2
    length: int = 32
    #: The share of labels ignored at the start of each row, as a prompt's are.
    masked: float = 0.0

    @property
    def parameters(self) -> int:
        attention = 2 * self.hidden * (self.hidden + self.hidden // self.heads * self.kv_heads)
        layer = attention + 3 * self.hidden * self.intermediate + 2 * self.hidden
        return self.layers * layer + (2 * self.vocabulary + 1) * self.hidden
