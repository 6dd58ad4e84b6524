"""The models and optimizers that the families combine."""

from dsparity.schemas.models import Llama, Mlp
from dsparity.schemas.training import Optimizer

MODELS: dict[str, Mlp | Llama] = {"mlp": Mlp(), "llama": Llama()}

#: DeepSpeed swaps no shard under 1 MiB to NVMe, so these have tensors of over a million elements.
WIDE_MODELS: dict[str, Mlp | Llama] = {
    "mlp": Mlp(width=1280, depth=2, batch=4),
    "llama": Llama(vocabulary=16640, layers=1, batch=1, length=8),
}

LLAMA_100M = Llama(vocabulary=16000, hidden=768, intermediate=2048, layers=11, heads=12, kv_heads=12, length=512)
LLAMA_1B = Llama(
    vocabulary=32000, hidden=2048, intermediate=5632, layers=22, heads=32, kv_heads=4, batch=1, length=1024
)
#: The small models' learning rate would wreck a wide one in a step.
LOW_RATE_ADAM = Optimizer(lr=1e-4)
#: A smaller update would be lost in the rounding of a bf16 master weight, and could not be judged.
HIGH_RATE_ADAM = Optimizer(lr=2e-2)
TORCH_ADAM = Optimizer(source="torch")
