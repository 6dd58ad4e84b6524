"""What torch.compile has done in this process."""

from torch._dynamo.utils import counters
from torch._inductor import metrics


def graphs() -> int:
    """How many graphs Dynamo has captured. A step during which this grows has compiled."""
    return counters["stats"]["unique_graphs"]


def generated_code() -> bool:
    """Whether Inductor has made code for a graph, or taken it from its cache."""
    cached = counters["inductor"]["fxgraph_cache_hit"] + counters["aot_autograd"]["autograd_cache_hit"]
    return cached + metrics.generated_kernel_count > 0


def library_calls() -> int:
    """How many calls to matrix libraries Inductor's code makes. A cached graph brings its count along."""
    return counters["inductor"]["extern_calls"]
