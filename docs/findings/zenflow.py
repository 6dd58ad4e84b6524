"""ZenFlow beside plain CPU offload, on 2 ranks."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint


def join(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    torch.set_num_threads(1)


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def start(stage, zenflow, outputs=8, bucket=1000, **more):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 12), torch.nn.Linear(12, outputs))
    zero = {"stage": stage, "reduce_bucket_size": bucket, "offload_optimizer": {"device": "cpu"}}
    zero |= {"stage3_param_persistence_threshold": 0, "stage3_gather_16bit_weights_on_model_save": True}
    if zenflow:
        zero["zenflow"] = {"topk_ratio": 0.25, "select_strategy": "step", "select_interval": 99, "update_interval": 2}
        zero["zenflow"] |= more
    optimizer = {"type": "AdamW", "params": {"lr": 0.1}}
    config = {"train_micro_batch_size_per_gpu": 1, "optimizer": optimizer, "zero_optimization": zero}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config)[0]


def train(engine, steps):
    for step in range(steps):
        inputs = torch.ones(1, 16)
        inputs[:, :8] = 9 if step < 2 else 0.1  # the important columns move from one rank's half to the other's
        engine.backward(engine(inputs.requires_grad_()).square().sum())
        engine.step()


def answer(engine):
    with torch.no_grad():
        return engine(torch.arange(16.0)[None])


def distance(found, wanted):
    return f"{(found - wanted).norm() / wanted.norm():.2f}"


def starting(_folder):
    wanted = answer(start(2, False))
    say(f"stage 2, before any step: the output is off by {distance(answer(start(2, True)), wanted)}")


def choosing(_folder):
    engine, inputs = start(2, True), torch.ones(1, 16)
    inputs[0, [2, 5, 8, 14]] = 9
    before = engine.module[0].weight.detach().clone()
    engine.backward(engine(inputs).sum())
    engine.step()
    moved = (engine.module[0].weight != before).any(0).nonzero().flatten().tolist()
    say(f"stage 2: columns [2, 5, 8, 14] have the largest gradients, and {moved} are stepped")


def resuming(folder):
    for zenflow in (False, True):
        engine, resumed = start(3, zenflow), start(3, zenflow)
        train(engine, 4)
        engine.save_checkpoint(folder, str(zenflow))
        resumed.load_checkpoint(folder, str(zenflow))
        say(f"stage 3, ZenFlow {zenflow}: the resumed output is off by {distance(answer(resumed), answer(engine))}")


def exporting(folder):
    start(3, True).save_16bit_model(folder, "model.pt")
    if dist.get_rank() == 0:
        say(f"stage 3: a 12 x 16 weight is exported as {list(torch.load(f'{folder}/model.pt')['0.weight'].shape)}")


def choosing_anew(_folder):
    train(start(3, True, select_interval=2), 4)


def an_odd_size(_folder):
    train(start(3, True, outputs=7), 2)


def a_small_bucket(_folder):
    train(start(3, True, bucket=50), 2)


def checkpointing(_folder):
    engine = start(3, True)
    first = engine.module[0]
    engine.module.forward = lambda inputs: engine.module[1](checkpoint(first, inputs, use_reentrant=False))
    train(engine, 2)


def main(rank, folder, case):
    join(rank, folder)
    case(folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    for case in (starting, choosing, resuming, exporting, choosing_anew, an_odd_size, a_small_bucket, checkpointing):
        with tempfile.TemporaryDirectory() as folder:
            try:
                torch.multiprocessing.start_processes(main, (folder, case), nprocs=2, start_method="fork")
            except torch.multiprocessing.ProcessRaisedException as error:
                print(f"{case.__name__}: {str(error).strip().splitlines()[-1][:64]}", flush=True)
