"""Layers that reach their weights in unusual ways, which `Blocks` has as options. Each keeps the hidden shape."""

import collections
import types
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dsparity.schemas.models import Blocks
from dsparity.training.models.oddities import Delegating


class Around(nn.Module):
    """Adds a quarter of a branch. The subclasses say how the branch uses the inner module."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner: Any = inner

    def forward(self, hidden_BSW: Tensor) -> Tensor:
        return hidden_BSW + self.branch(hidden_BSW).to(hidden_BSW.dtype) / 4

    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(hidden_BSW)


class FirstOutput(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(hidden_BSW)[0]


class SummedOutputs(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        first_BSW, second = self.inner(hidden_BSW)
        return first_BSW + second


class NamedOutput(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(hidden_BSW).sample


class KeyedOutput(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(hidden_BSW)["sample"]


class ChannelsFirst(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(hidden_BSW.mT).mT


class Borrowing(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return F.linear(hidden_BSW, self.inner.weight, self.inner.bias)


class ByKeyword(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(input=hidden_BSW)


class Mapped(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return torch.func.vmap(self.inner)(hidden_BSW)


class InnerGradient(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        with torch.enable_grad():
            source_BSW = hidden_BSW if hidden_BSW.requires_grad else hidden_BSW.detach().requires_grad_()
            return torch.autograd.grad(self.inner(source_BSW).tanh().sum(), source_BSW, create_graph=True)[0]


class SelfTaught(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        learnt_BSW = self.inner(hidden_BSW)
        with torch.no_grad():
            target_BSW = self.inner(hidden_BSW).tanh()
        return learnt_BSW * target_BSW


class Aliased(Around):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__(inner)
        self.again = inner

    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.again(self.inner(hidden_BSW).tanh())


class Prompted(Around):
    def __init__(self, inner: nn.Linear) -> None:
        super().__init__(inner)
        self.prompt = nn.Parameter(torch.zeros(inner.in_features))

    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(self.prompt)


class Positioned(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(torch.arange(hidden_BSW.shape[1], device=hidden_BSW.device)) * hidden_BSW


class InItsOwnDtype(Around):
    def branch(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner(hidden_BSW.to(self.inner.weight.dtype))


class Checking(Around):
    """A branch on a tensor's values breaks a compiled graph, as the clamps in T5 and BART do."""

    def branch(self, hidden_BSW: Tensor) -> Tensor:
        output_BSW = self.inner(hidden_BSW)
        return output_BSW if output_BSW.isfinite().all() else output_BSW.nan_to_num()


class Viewing(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        weight_BWW = self.weight.permute(1, 0).expand(len(input), -1, -1)
        return input @ weight_BWW + self.bias.reshape(1, 1, -1).narrow(2, 0, self.out_features)


class Splitting(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        gate_WW, up_WW = self.weight.chunk(2)
        return F.linear(input, gate_WW).sigmoid() * F.linear(input, up_WW)


class Table(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        return self.weight[: len(input)]


class BiasReturning(nn.Linear):
    def forward(self, input: Tensor) -> Any:
        return F.linear(input, self.weight), self.bias


class TupleReturning(nn.Linear):
    Output = collections.namedtuple("Output", "sample")

    def forward(self, input: Tensor) -> Any:
        return self.Output(super().forward(input))


class DictReturning(nn.Linear):
    def forward(self, input: Tensor) -> Any:
        return {"sample": super().forward(input)}


class ObjectReturning(nn.Sequential):
    def forward(self, input: Tensor) -> Any:
        return types.SimpleNamespace(sample=super().forward(input))


class TwoHeads(nn.ModuleList):
    def forward(self, hidden_BSW: Tensor) -> list[Tensor]:
        return [head(hidden_BSW) for head in self]


class Tiles(nn.Module):
    """A Linear in two by two tiles, with the parameters that DeepSpeed's TiledLinear has."""

    def __init__(self, width: int) -> None:
        super().__init__()
        halves = (width - width // 2, width // 2)
        rows = (
            [nn.Linear(inputs, outputs, bias=bool(last)) for last, inputs in enumerate(halves)] for outputs in halves
        )
        self.linears: Any = nn.ModuleList(map(nn.ModuleList, rows))

    def forward(self, hidden_BSW: Tensor) -> Tensor:
        first, second = hidden_BSW.chunk(2, -1)
        return torch.cat([left(first) + right(second) for left, right in self.linears], -1)


class Bypassing(Delegating):
    """Runs its child without the child's hooks, as PEFT's tuners do."""

    def forward(self, hidden_BSW: Tensor) -> Tensor:
        return self.inner.forward(hidden_BSW)


def unusual_layers(spec: Blocks) -> nn.Sequential:
    options = spec.options
    width, layers = spec.sizes[1], nn.Sequential()
    if "attention" in options:
        encoder = nn.TransformerEncoderLayer(width, 1, 8, 0.0, "gelu", batch_first=True, norm_first=True)
        layers.add_module("attention", Around(encoder))
    if "recurrent" in options:
        layers.add_module("recurrent", FirstOutput(nn.GRU(width, width, batch_first=True)))
    if "resampling" in options:
        larger, kernel = nn.Upsample(scale_factor=(2.0,)), nn.Conv1d(width, width, 2, 2, bias=False)
        layers.add_module("resampling", ChannelsFirst(nn.Sequential(larger, kernel, nn.GroupNorm(1, width))))
    if "parametrized" in options:
        parametrized = nn.utils.parametrizations.weight_norm(nn.Conv1d(width, width, 1))
        layers.add_module("parametrized", ChannelsFirst(parametrized))
    if "borrowed-weight" in options:
        layers.add_module("borrowed", Borrowing(nn.Linear(width, width)))
    if "returned-bias" in options:
        layers.add_module("returned", SummedOutputs(BiasReturning(width, width)))
    if "named-output" in options:
        layers.add_module("named", NamedOutput(TupleReturning(width, width)))
    if "dict-output" in options:
        layers.add_module("keyed", KeyedOutput(DictReturning(width, width)))
    if "skipped-init" in options:
        layers.add_module("skipped", Around(nn.utils.skip_init(nn.Linear, width, width)))
    if "object-output" in options:
        layers.add_module("object", NamedOutput(ObjectReturning(nn.Linear(width, width))))
    if "unused-output" in options:
        layers.add_module("heads", FirstOutput(TwoHeads(nn.Linear(width, width) for _ in range(2))))
    if "keyword-input" in options:
        layers.add_module("keyword", ByKeyword(nn.Linear(width, width)))
    if "bypassed-hooks" in options:
        layers.add_module("bypassed", Around(Bypassing(nn.Sequential(nn.Linear(width, width)))))
    if "vmapped" in options:
        layers.add_module("mapped", Mapped(nn.Linear(width, width)))
    if "inner-gradient" in options:
        layers.add_module("energy", InnerGradient(nn.Linear(width, width)))
    if "self-taught" in options:
        layers.add_module("taught", SelfTaught(nn.Linear(width, width)))
    if "aliased" in options:
        layers.add_module("aliased", Aliased(nn.Linear(width, width)))
    if "vector-input" in options:
        layers.add_module("prompted", Prompted(nn.Linear(width, width)))
    if "checked-values" in options:
        layers.add_module("checked", Checking(nn.Linear(width, width)))
    if "viewed-weight" in options:
        layers.add_module("viewed", Around(Viewing(width, width)))
    if "split-weight" in options:
        layers.add_module("split", Around(Splitting(width, 2 * width, bias=False)))
    if "sliced-table" in options:
        layers.add_module("table", Positioned(Table(spec.length, width)))
    if "sparse" in options:
        layers.add_module("sparse", Positioned(nn.Embedding(spec.length, width, sparse=True)))
    if "kept-in-fp32" in options:
        layers.add_module("wide", InItsOwnDtype(nn.Linear(width, width, bias=False)))
    if "tiled-linear" in options:
        layers.add_module("tiled", Around(Tiles(width)))
    if "gradient-hook" in options:
        hooked = nn.Linear(width, width)
        hooked.weight.register_hook(lambda gradient: gradient.triu())
        layers.add_module("hooked", Around(hooked))
    return layers
