"""Models that plain PyTorch and stage 2 train, and stage 3 does not."""

import os

import deepspeed
import torch
import torch.distributed as dist


class Mapped(torch.nn.Sequential):
    def forward(self, inputs):
        return torch.func.vmap(self[0])(inputs)


class Forces(torch.nn.Sequential):
    def forward(self, inputs):
        energy = super().forward(inputs.requires_grad_()).tanh().sum()
        return torch.autograd.grad(energy, inputs, create_graph=True)[0]


class Wrapper(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self.inner, name)

    def forward(self, inputs):
        return self.inner(inputs)


class Leaf(torch.nn.Sequential):
    def forward(self, inputs):
        return {"states": super().forward(inputs)}


class AroundALeaf(torch.nn.Sequential):
    def __init__(self, inner):
        super().__init__(torch.nn.Linear(4, 4), Leaf(inner))
        deepspeed.utils.set_z3_leaf_modules(self, [Leaf])

    def forward(self, inputs):
        return super().forward(inputs)["states"]


def train(kind, stage):
    """A stage of 0 is plain PyTorch."""
    zero = {"stage": stage, "reduce_bucket_size": 100, "stage3_param_persistence_threshold": 0}
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero | {"stage3_max_reuse_distance": 0}}
    with deepspeed.zero.Init(config_dict_or_path=config, enabled=stage == 3 and kind is Wrapper):
        model = kind(torch.nn.Linear(4, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    if stage:
        optimizer = model = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    loss = model(torch.ones(2, 4)).square().sum()
    model.backward(loss) if stage else loss.backward()
    optimizer.step()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for kind in (Mapped, Forces, Wrapper, AroundALeaf):
        train(kind, 0)
        train(kind, 2)
        try:
            train(kind, 3)
            print(f"{kind.__name__}: trains", flush=True)
        except (RuntimeError, RecursionError) as error:
            print(f"{kind.__name__}: {type(error).__name__}: {' '.join(str(error).split()[:4])}", flush=True)
