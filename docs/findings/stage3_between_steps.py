"""What a loop does between two steps breaks a later one at stage 3. Each case first runs at stage 2."""

import contextlib
import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist


def train(model, stage, between, **zero):
    zero = {"stage": stage, "reduce_bucket_size": 1000, **zero}
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    for step in range(5):
        between(engine, step)
        engine.backward(engine(torch.randn(2, 3, 8)).square().sum())
        engine.step()


def loading_a_model_with_torchs_attention(stage):
    def save_and_load(engine, step):
        if step == 0:
            engine.save_checkpoint(f"stage{stage}")
            engine.load_checkpoint(f"stage{stage}")
        if step == 3:
            with deepspeed.zero.GatheredParameters(list(engine.parameters())):
                pass

    model = torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(8, 1, 8, 0.0) for _ in range(2)))
    train(model, stage, save_and_load, stage3_param_persistence_threshold=10)


def evaluating_under_inference_mode(stage):
    def evaluate(engine, step):
        if step == 3:
            engine.eval()
            with torch.inference_mode():
                engine(torch.randn(2, 3, 8))
            engine.train()

    model = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.RMSNorm(8)) for _ in range(3)))
    train(model, stage, evaluate, stage3_param_persistence_threshold=0)


def gathering_after_a_failed_forward(stage, layer=0):
    def fail_and_gather(engine, step):
        if step == 3:
            with contextlib.suppress(RuntimeError):  # as after running out of memory
                engine(torch.randn(2, 3, 5))
            with deepspeed.zero.GatheredParameters(list(model[layer:].parameters())):
                pass

    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(4)))
    train(model, stage, fail_and_gather, stage3_param_persistence_threshold=0, stage3_prefetch_bucket_size=72)


def the_same_of_a_prefetched_layer(stage):
    gathering_after_a_failed_forward(stage, layer=1)


def main(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    for case in (
        loading_a_model_with_torchs_attention,
        evaluating_under_inference_mode,
        gathering_after_a_failed_forward,
        the_same_of_a_prefetched_layer,
    ):
        case(2)
        try:
            case(3)
            outcome = "trains"
        except RuntimeError as error:
            outcome = f"RuntimeError: {' '.join(str(error).split()[:4])}"
        except AssertionError as error:
            outcome = f"AssertionError: {' '.join(str(error).split()[-6:])}"
        if rank == 0:
            print(f"{case.__name__}: {outcome}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        torch.multiprocessing.start_processes(main, (folder,), nprocs=2, start_method="fork")
