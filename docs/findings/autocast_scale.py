"""Under `torch_autocast` to fp16, a gradient of 4 overflows until the loss scale has fallen from 65,536 to 8,192."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist

STEPS = 10


def plain():
    model, scaler = torch.nn.Linear(1, 1, bias=False), torch.amp.GradScaler("cpu")
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    for _ in range(STEPS):
        with torch.autocast("cpu", torch.float16):
            loss = 4 * model(torch.ones(1)).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return -model.weight.item()


def start(stage, limit=0):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": limit, "zero_allow_untested_optimizer": True}
    config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 100}
    config["torch_autocast"] = {"enabled": True, "dtype": "float16"}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1)
    return deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=schedule, config=config)[0]


def applied(engine):
    """How many of the steps moved the weight."""
    before = weight(engine)
    for _ in range(STEPS):
        engine.backward(4 * engine(torch.ones(1)).float().sum())
        engine.step()
    return before - weight(engine)


def weight(engine):
    with deepspeed.zero.GatheredParameters([engine.module.weight]):
        return engine.module.weight.item()


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    print(f"plain PyTorch applies {plain():.0f} of {STEPS} steps")
    for stage in (1, 2, 3):
        print(f"stage {stage} applies {applied(start(stage)):.0f}", flush=True)
    first, second = start(0), start(0)
    print(f"stage 0 applies {applied(first):.0f}, and moves its schedule on by {first.lr_scheduler.last_epoch}")
    with tempfile.TemporaryDirectory() as folder:
        first.save_checkpoint(folder)
        second.load_checkpoint(folder)
    print(f"it then applies {applied(first):.0f}, and from its checkpoint {applied(second):.0f}")
    for stage in (0, 2):
        engine = start(stage, limit=1.0)
        engine.backward(engine(torch.ones(1)).float().sum() / 4)
        engine.step()
        print(f"stage {stage}: a gradient of 0.25, under a limit of 1, is applied as {-4 * weight(engine):.3g}")
    print(f"its norm is reported as {engine.get_global_grad_norm():g}")
