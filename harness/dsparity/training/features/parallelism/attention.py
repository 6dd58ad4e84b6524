"""`DistributedAttention`, registered as a `transformers` attention function."""

from typing import Any

import torch.nn.functional as F
from deepspeed.sequence.layer import DistributedAttention
from torch import Tensor, nn
from transformers import AttentionInterface


class CausalAttention(nn.Module):
    """Attention over the whole sequence for this rank's heads, in either layout of `DistributedAttention`."""

    def __init__(self, sequence_first: bool) -> None:
        super().__init__()
        self._to_bhsd = (1, 2, 0, 3) if sequence_first else (0, 2, 1, 3)
        self._from_bhsd = (2, 0, 1, 3) if sequence_first else (0, 2, 1, 3)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (tensor.permute(self._to_bhsd) for tensor in (query, key, value))
        grouped = query.shape[1] != key.shape[1]
        return (
            F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=grouped)
            .permute(self._from_bhsd)
            .contiguous()
        )


def distribute(llama: Any, group: Any, sequence_first: bool) -> None:
    attention = DistributedAttention(CausalAttention(sequence_first), group, 2, 0 if sequence_first else 1)
    layout = (2, 0, 1, 3) if sequence_first else (0, 2, 1, 3)

    def attend(
        _module: nn.Module, query_BHSD: Tensor, key_BHSD: Tensor, value_BHSD: Tensor, *_: Any, **__: Any
    ) -> tuple[Tensor, None]:
        inputs = (tensor.permute(layout).contiguous() for tensor in (query_BHSD, key_BHSD, value_BHSD))
        output = attention(*inputs, int(sequence_first))
        return output.transpose(0, 1) if sequence_first else output, None

    AttentionInterface.register("ulysses", attend)
    llama.config._attn_implementation = "ulysses"
