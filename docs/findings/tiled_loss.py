"""`TiledFusedLogitsLoss` under gradient accumulation, against the same loss without tiles."""

import os

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledFusedLogitsLoss

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


class Model(torch.nn.Module):
    def __init__(self, tiled):
        super().__init__()
        self.embedding, self.head, self.tiled = torch.nn.Embedding(8, 4), torch.nn.Linear(4, 8, bias=False), tiled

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
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": accumulation, "gradient_clipping": 0}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), 1.0), config=config)[0]
    for _ in range(accumulation):
        engine.backward(engine(torch.arange(8, device=engine.device)[None]))
        engine.step()
    return torch.stack([(now.cpu() - was).norm() for now, was in zip(model.parameters(), before, strict=True)])


for accumulation in (1, 4):
    embedding, head = moves(True, accumulation) / moves(False, accumulation)
    print(f"accumulation {accumulation}: the embedding moves {embedding:.2f} times as far, and the head {head:.2f}")
