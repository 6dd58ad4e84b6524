"""`TiledFusedLogitsLoss` under gradient accumulation, against the same loss without tiles."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledFusedLogitsLoss
from torch import nn


def start(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def step(engine, inputs):
    engine.backward(engine(inputs).sum())
    engine.step()


class Model(nn.Module):
    def __init__(self, tiled):
        super().__init__()
        self.embedding, self.head, self.tiled = nn.Embedding(8, 4), nn.Linear(4, 8, bias=False), tiled

    def loss(self, hidden, labels):
        return torch.nn.functional.cross_entropy(self.head(hidden).view(-1, 8), labels.view(-1))

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        if self.tiled:
            return TiledFusedLogitsLoss.apply(Model.loss, self, hidden, tokens, None, 2, [self.head.weight], "mean")
        return self.loss(hidden, tokens)


def moves(tiled, accumulation):
    torch.manual_seed(0)
    model = Model(tiled)
    before = [weight.detach().clone() for weight in model.parameters()]
    engine = start(
        model, torch.optim.SGD(model.parameters(), lr=1), {"stage": 0}, gradient_accumulation_steps=accumulation
    )
    for _ in range(accumulation):
        step(engine, torch.arange(8)[None])
    return torch.stack([(now - was).norm() for now, was in zip(model.parameters(), before, strict=True)])


def is_present():
    for accumulation in (1, 4):
        embedding, head = (moves(True, accumulation) / moves(False, accumulation)).tolist()
        print(f"accumulation {accumulation}: the embedding moves {embedding:.2f} times as far, and the head {head:.2f}")
    return head > 2 * embedding


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    sys.exit(is_present())
