"""Universal checkpoints with two groups, a frozen weight, a scalar one, another stage, Muon, AMSGrad and MoE."""

import os
import sys
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.checkpoint import ds_to_universal
from deepspeed.moe.layer import MoE

torch._dynamo.config.disable = True  # saves compiling Muon's iteration


def join(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    torch.set_num_threads(1)


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def start(model, groups, stage, optimizer="AdamW", **more):
    config = {"train_micro_batch_size_per_gpu": 1, "optimizer": {"type": optimizer, "params": {"torch_adam": True}}}
    config |= {"zero_optimization": {"stage": stage, "reduce_bucket_size": 1000}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, model_parameters=groups, config=config | more)[0]


def step(engine):
    engine.backward(engine(torch.randn(8, 8))[0].sum())
    engine.step()


def convert(engine, folder):
    step(engine)
    engine.save_checkpoint(folder, "saved")
    if dist.get_rank() == 0:
        sys.argv[1:] = [f"--input_folder={folder}/saved", f"--output_folder={folder}/universal"]
        sys.argv += ["--num_extract_workers=1", "--num_merge_workers=1", "--inject_missing_state"]
        ds_to_universal.main(ds_to_universal.parse_arguments())
    dist.barrier()


def two_groups_at_stage_3(folder):
    def engine(**more):
        model = torch.nn.Linear(8, 8)
        return start(model, [{"params": [model.weight]}, {"params": [model.bias], "lr": 0.5}], 3, **more)

    convert(engine(), folder)
    resumed = engine(checkpoint={"load_universal": True})
    resumed.load_checkpoint(folder, "universal")
    step(resumed)
    counts = [int(state["step"]) for state in resumed.optimizer.optimizer.state.values()]
    say(f"after 1 step, a resume and 1 more step, Adam's counts are {counts}")
    say(f"the groups' rates were [0.001, 0.5], and are {[group['lr'] for group in resumed.optimizer.param_groups]}")


def a_frozen_weight(folder):
    def engine(value, **more):
        model = torch.nn.Linear(8, 8)
        torch.nn.init.constant_(model.weight, value).requires_grad_(False)
        return start(model, [model.bias], 2, **more)

    convert(engine(1), folder)
    for tag in ("saved", "universal"):
        resumed = engine(0, checkpoint={"load_universal": tag == "universal"})
        resumed.load_checkpoint(folder, tag)
        say(f"a frozen weight of 1, from the {tag} checkpoint: {resumed.module.weight.mean():g}")


def a_scalar_weight(folder):
    for shape in ((1,), ()):
        model = torch.nn.Linear(8, 8)
        model.bias = torch.nn.Parameter(torch.ones(shape))
        convert(start(model, list(model.parameters()), 2), f"{folder}/{len(shape)}")
        say(f"a weight of the shape {shape} is converted")


def another_stage(folder):
    def engine(stage, **more):
        return start(model := torch.nn.Linear(8, 8), list(model.parameters()), stage, **more)

    for saved, loaded in ((2, 1), (2, 3), (3, 2)):
        convert(engine(saved), own := f"{folder}/{saved}{loaded}")
        try:
            engine(loaded, checkpoint={"load_universal": True}).load_checkpoint(own, "universal")
            say(f"from stage {saved} to {loaded}: it loads")
        except AssertionError:
            say(f"from stage {saved} to {loaded}: AssertionError")


def amsgrad(folder):
    def engine(**more):
        model = torch.nn.Linear(8, 8)
        return start(model, [{"params": list(model.parameters()), "amsgrad": True}], 3, **more)

    convert(engine(), folder)
    resumed = engine(checkpoint={"load_universal": True})
    resumed.load_checkpoint(folder, "universal")
    step(resumed)


def muon(folder):
    model = torch.nn.Linear(8, 8)
    convert(start(model, list(model.parameters()), 2, "Muon"), folder)


def moe_layer(folder):
    model = torch.nn.Sequential(MoE(8, torch.nn.Linear(8, 8, bias=False), num_experts=4, ep_size=2))
    convert(start(model, list(model.parameters()), 2), folder)


def main(rank, folder, case):
    join(rank, folder)
    case(folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    for case in (two_groups_at_stage_3, a_frozen_weight, a_scalar_weight, another_stage, amsgrad, muon, moe_layer):
        with tempfile.TemporaryDirectory() as folder:
            try:
                torch.multiprocessing.start_processes(main, (folder, case), nprocs=2, start_method="fork")
            except torch.multiprocessing.ProcessRaisedException as error:
                print(f"{case.__name__}: {str(error).strip().splitlines()[-1][:64].strip()}", flush=True)
