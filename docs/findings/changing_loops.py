"""Loops that go wrong silently. Each gives how far SGD moves a weight whose gradient is 1."""

import os

import deepspeed
import torch
import torch.distributed as dist

ONE = torch.ones(1, 1)


class Plain(torch.nn.Module):
    """Plain PyTorch, behind the engine's methods."""

    def __init__(self, module, optimizer, config):
        super().__init__()
        self.module, self.optimizer, self.forward = module, optimizer, module.forward
        self.size, self.seen = config.get("gradient_accumulation_steps", 1), 0

    def set_train_batch_size(self, size):
        self.size = size

    def backward(self, loss):
        (loss / self.size).backward()

    def step(self):
        self.seen = (self.seen + 1) % self.size
        if self.seen == 0:
            self.optimizer.step()
            self.optimizer.zero_grad()


def start(stage, model=None, momentum=0.0, **more):
    model = model or torch.nn.Linear(1, 1)
    for weight in model.parameters():
        torch.nn.init.zeros_(weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0, momentum=momentum)
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "zero_allow_untested_optimizer": True}
    config |= {"zero_optimization": {"stage": stage, "reduce_bucket_size": 100}, **more}
    if stage is None:
        return Plain(model, optimizer, config)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def train(engine, *inputs):
    """Gives how far the weight moved."""
    before = engine.module.weight.mean().item()
    for one in inputs:
        engine.backward((engine(one).float() / 4).sum())
        engine.step()
    return 4 * (before - engine.module.weight.mean().item())


def a_batch_dropped_by_zero_grad(stage):
    engine = start(stage)
    engine.backward(engine(100 * ONE).sum() / 4)
    engine.optimizer.zero_grad()
    engine.zero_grad()
    return train(engine, ONE)


def a_weight_frozen_after_one_step(stage):
    engine = start(stage, momentum=0.9)
    train(engine, ONE)
    engine.module.weight.requires_grad_(False)
    return train(engine, ONE)


def two_micro_batches_after_one(stage):
    engine = start(stage)
    train(engine, ONE)
    engine.set_train_batch_size(2)
    return train(engine, ONE, ONE)


def sparse_gradients_predivided_by_4(stage):
    return train(start(stage, torch.nn.Embedding(1, 2, sparse=True), gradient_predivide_factor=4.0), torch.tensor([0]))


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for case, stage in (
        (a_batch_dropped_by_zero_grad, 2),
        (a_weight_frozen_after_one_step, 2),
        (two_micro_batches_after_one, 2),
        (sparse_gradients_predivided_by_4, 0),
    ):
        print(f"{case.__name__}: plain {case(None):.3g}, stage {stage} {case(stage):.3g}", flush=True)
