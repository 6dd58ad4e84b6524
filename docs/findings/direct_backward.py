"""loss.backward() divides by the accumulation steps at each of the model's outputs, and nowhere else."""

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


def applied(loss_of, direct):
    """Each micro-batch has a gradient of 1."""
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
    for _ in range(4):
        loss = loss_of(engine(torch.ones(1, 4, device=engine.device))[0], model)
        engine.scale(loss).backward() if direct else engine.backward(loss)
        engine.step()
    return (before - model.weight).mean()


for name, loss_of in (
    ("the model's loss", lambda loss, _model: loss),
    ("a penalty on the weights", lambda loss, model: 0 * loss + model.weight.sum()),
):
    print(f"{name}: engine.backward applies {applied(loss_of, False):.2f}, loss.backward {applied(loss_of, True):.2f}")
