"""A loop calls the model, or a method of it, in place of the engine. At stage 1 `overlap_comm` then loses gradients."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist


def applied(overlap, engine_too=False):
    """By SGD at a rate of 1, in the second of two steps. Each has three micro-batches with a gradient of 1 or 3."""
    model = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(4)))
    model.forward = model[0].forward  # the other layers run only outside the engine
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 3, "gradient_clipping": 0}
    config["zero_optimization"] = {"stage": 1, "overlap_comm": overlap, "reduce_bucket_size": 2}
    config["zero_allow_untested_optimizer"] = True
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    for _ in range(2):
        before = [layer.weight.item() for layer in model]
        for _ in range(3):
            inputs = torch.full((1,), 1.0 + 2 * dist.get_rank())
            loss = 0 * engine(inputs) if engine_too else 0
            engine.backward((loss + sum(layer(inputs) for layer in model)).sum())
            engine.step()
    return [round(old - layer.weight.item(), 2) for old, layer in zip(before, model, strict=True)]


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    for name, found in (
        ("without overlap_comm", applied(False)),
        ("with it", applied(True)),
        ("with it, beside a call of the engine", applied(True, engine_too=True)),
    ):
        if rank == 0:
            print(f"{name}: gradients of 2 are applied as {found}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
