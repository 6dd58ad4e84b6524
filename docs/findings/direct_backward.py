"""With a model that returns its loss and its logits, loss.backward() divides by the accumulation steps twice."""

import os

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


class Model(torch.nn.Linear):
    def forward(self, batch):
        logits = super().forward(batch)
        return logits.sum(), logits


for direct in (False, True):
    model = Model(4, 1, bias=False)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 4,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 100},
        "zero_allow_untested_optimizer": True,
    }
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    before = model.weight.clone()
    for _ in range(4):  # each micro-batch has a gradient of 1
        loss, _ = engine(torch.ones(1, 4, device=engine.device))
        engine.scale(loss).backward() if direct else engine.backward(loss)
        engine.step()
    print(f"{'loss.backward()' if direct else 'engine.backward(loss)'} applies {(before - model.weight).mean():.2f}")
