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
