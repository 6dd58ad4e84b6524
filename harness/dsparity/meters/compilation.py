"""What torch.compile has done in this process."""

from torch._dynamo.utils import counters


def graphs() -> int:
    """How many graphs Dynamo has captured. A step during which this grows has compiled."""
    return counters["stats"]["unique_graphs"]


def generated_code() -> bool:
    """Whether Inductor has made code for a graph, or taken it from its cache."""
    return any(counters["inductor"][f"fxgraph_cache_{outcome}"] for outcome in ("hit", "miss", "bypass"))
