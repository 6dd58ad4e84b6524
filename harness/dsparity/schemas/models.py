"""The built-in models, as data."""

from typing import Literal

from pydantic import PositiveInt

from dsparity.schemas.base import Data

#: The label that cross-entropy ignores.
IGNORED = -100
#: In `Blocks` with experts: the blocks that a mixture follows, and the width inside an expert.
MIXED_AFTER, EXPERT_WIDTH = (1, 4), 24
_ONE_LINEAR_LAYER = (
    *("borrowed-weight", "returned-bias", "named-output", "object-output", "keyword-input", "bypassed-hooks"),
    *("vmapped", "inner-gradient", "self-taught", "aliased", "gradient-hook", "tiled-linear"),
    *("dict-output", "skipped-init", "checked-values", "viewed-weight"),
)
_IRREGULAR = {"sometimes-unused", "unused-on-one-rank", "overflow", "ragged", "reordered", "frozen-for-a-step"}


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
    """A `transformers` Llama, or a relative of it, under its causal loss."""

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
    #: Each is the name of a trait.
    options: tuple[str, ...] = ()
    #: A close relative to build instead, by its `model_type`.
    relative: Literal["qwen2", "qwen3", "gpt_neox", "phi3", "mixtral", "qwen3_moe"] | None = None
    tied: bool = False
    #: In a mixture: each layer's experts, and how many of them a token goes to.
    experts: int = 0
    top: int = 0

    @property
    def parameters(self) -> int:
        head = self.hidden // self.heads
        extras = {"qwen2": self.hidden + 2 * head * self.kv_heads, "qwen3": 2 * head, "qwen3_moe": 2 * head}
        extras["gpt_neox"] = 7 * self.hidden + self.intermediate  # every layer has a bias
        vectors = (2 + self.experts) * self.hidden + extras.get(self.relative or "", 0)
        ends = ((1 if self.tied else 2) * self.vocabulary + 1 + (self.relative == "gpt_neox")) * self.hidden
        return self.projection_parameters + self.layers * vectors + ends

    @property
    def projection_parameters(self) -> int:
        """Those of the layers' matrices, but for a router's."""
        kv_heads, matrices = (self.heads, 2) if self.relative == "gpt_neox" else (self.kv_heads, 3)
        attention = 2 * self.hidden * (self.hidden + self.hidden // self.heads * kv_heads)
        return self.layers * (attention + matrices * self.hidden * self.intermediate * max(self.experts, 1))

    @property
    def expert_parameters(self) -> int:
        return self.layers * self.experts * 3 * self.hidden * self.intermediate


class Blocks(Data):
    """An embedding, residual GELU blocks and a head, with the oddities of real models as options."""

    kind: Literal["blocks"] = "blocks"
    #: Each is the name of a trait, which says what it is.
    options: tuple[str, ...] = ()
    batch: int = 4
    length: int = 8
    #: With experts, a mixture follows two of the blocks. A token goes to `top` of them.
    experts: int = 0
    top: int = 0
    #: In place of the usual `sizes`.
    shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None

    @property
    def oddities(self) -> dict[str, int]:
        """The options that add an awkward layer, each with its elements."""
        width = self.sizes[1]
        sizes = {"empty": 0, "one-element": 1, "transposed": 3 * width, "parameter-list": 2 * width}
        sizes |= {"channels-last": 3 * width**2, "bf16-base": width**2}
        sizes |= dict.fromkeys(("delegating", "in-place"), width * (width + 1))
        return {name: size for name, size in sizes.items() if name in self.options}

    @property
    def unusual_layers(self) -> dict[str, int]:
        """Likewise those that add a layer which reaches its weights in an unusual way."""
        width = self.sizes[1]
        sizes = dict.fromkeys(_ONE_LINEAR_LAYER, linear := width * (width + 1))
        sizes |= {"attention": 4 * linear + 21 * width + 8, "recurrent": 6 * linear, "kept-in-fp32": width**2}
        sizes |= {"split-weight": 2 * width**2}
        sizes |= dict.fromkeys(("resampling", "unused-output"), 2 * linear)
        sizes |= dict.fromkeys(("parametrized", "vector-input"), linear + width)
        sizes |= dict.fromkeys(("sliced-table", "sparse"), self.length * width)
        return {name: size for name, size in sizes.items() if name in self.options}

    @property
    def dtypes(self) -> dict[str, Literal["bf16"]]:
        return {"oddities.base.weight": "bf16"} if "bf16-base" in self.options else {}

    @property
    def depth(self) -> int:
        return 75 if "many-tensors" in self.options else 6

    @property
    def last_irregular_step(self) -> int:
        """An option that comes and goes has shown itself by this step. Later ones are steady."""
        return 4 if _IRREGULAR.intersection(self.options) else 0

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The vocabulary, the width between blocks, and the width inside one."""
        vocabulary, width, inner = self.shape or ((48, 8, 16) if "many-tensors" in self.options else (48, 32, 48))
        return (vocabulary - 1, width - 1, inner + 1) if "odd-sizes" in self.options else (vocabulary, width, inner)

    @property
    def parameters(self) -> int:
        vocabulary, width, inner = self.sizes
        blocks = (self.depth + ("unused" in self.options)) * (2 * width * inner + width + inner)
        ends = (1 if "tied" in self.options else 2) * vocabulary * width
        odd = ("scalar" in self.options) + ("outside-loss" in self.options) * 2 * (width + 1) * width
        odd += sum((self.oddities | self.unusual_layers).values()) - ("shared-matrix" in self.options) * width * inner
        shared = ("shared-expert" in self.options) * (self._expert + 2 * (width + 1))
        return blocks + ends + odd + self.expert_parameters + len(MIXED_AFTER) * (self.experts * width + shared)

    @property
    def expert_parameters(self) -> int:
        return len(MIXED_AFTER) * self.experts * self._expert

    @property
    def _expert(self) -> int:
        width = self.sizes[1]
        return 2 * width * EXPERT_WIDTH + width + EXPERT_WIDTH
