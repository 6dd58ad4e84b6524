"""A "model parallel unit": the object through which Megatron-style code tells DeepSpeed its process groups."""

from types import SimpleNamespace
from typing import Any

import torch.distributed as dist


def build(ranks: int, sequence_ranks: int) -> Any:
    """Neighbouring ranks share a sequence. The model itself is not split."""
    everyone = list(range(ranks))
    layouts = {
        "sequence": [everyone[start : start + sequence_ranks] for start in range(0, ranks, sequence_ranks)],
        "data": [everyone[start::sequence_ranks] for start in range(sequence_ranks)],
        "sequence_data": [everyone],
        "model": [[rank] for rank in everyone],
    }
    answers = {}
    for kind, layout in layouts.items():
        group = dist.new_subgroups_by_enumeration(layout)[0]
        for question, answer in (("group", group), ("rank", group.rank()), ("world_size", group.size())):
            answers[f"get_{kind}_parallel_{question}"] = lambda answer=answer: answer
    answers |= {name.replace("model", "tensor_model"): answer for name, answer in answers.items()}
    return SimpleNamespace(**answers)
