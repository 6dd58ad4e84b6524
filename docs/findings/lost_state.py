"""A new engine loads a checkpoint, and goes on beside the one that saved it. Each case also runs untriggered."""

import contextlib
import os
import pickle
import sys
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.checkpoint import ds_to_universal


def start(seed, config, left_out, width):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Linear(width, 4))
    optimizer = torch.optim.AdamW((model[1] if left_out else model).parameters(), lr=1e-3)
    config = {"train_micro_batch_size_per_gpu": 2, "zero_force_ds_cpu_optimizer": False, **config}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def train(engine, step):
    """Gives the loss before the step."""
    inputs = torch.randn(2, engine.module[0].in_features, generator=torch.Generator().manual_seed(step % 2))
    loss = (engine(inputs.to(engine.module[1].bias.dtype)).float() - 1).square().mean()
    engine.backward(loss)
    engine.step()
    return loss.item()


def gap(config, left_out=False, width=8, **loading):
    """Between the two engines' losses, one step after the checkpoint."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        first = start(0, config, left_out, width)
        train(first, 0)
        first.save_checkpoint("saved")
        wanted = [train(first, step) for step in (1, 2)][-1]
        second = start(1, config, left_out, width)
        second.load_checkpoint("saved", **loading)
        return abs([train(second, step) for step in (1, 2)][-1] / wanted - 1)


def zero(stage, **more):
    return {"zero_optimization": {"stage": stage, "reduce_bucket_size": 10**6, **more}}


def a_layer_left_out_of_the_optimizer(on):
    return gap(zero(3), left_out=on)


def bf16_without_zero_and_a_fresh_optimizer(on):
    return gap(zero(0 if on else 1) | {"bf16": {"enabled": True}}, load_optimizer_states=False)


def the_optimizer_on_nvme(on):
    return gap(zero(3, offload_optimizer={"device": "nvme" if on else "cpu", "nvme_path": "swap"}), width=600)


def a_rollback_on_nvme(on):
    """The engine that saved takes two steps, loads, and takes them again."""
    with saved(on) as engine:
        wanted = [train(engine, step) for step in (1, 2)][-1]
        engine.load_checkpoint(".", "last")
        return abs([train(engine, step) for step in (1, 2)][-1] / wanted - 1)


def a_group_of_biases_on_nvme(on):
    config = zero(3, offload_optimizer={"device": "nvme" if on else "cpu", "nvme_path": "swap"})

    def engine(bias):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(600, 600), torch.nn.Linear(600, 4))
        torch.nn.init.constant_(model[1].bias, bias)
        groups = [{"params": [getattr(layer, name) for layer in model]} for name in ("weight", "bias")]
        more = {"train_micro_batch_size_per_gpu": 2, "zero_force_ds_cpu_optimizer": False}
        return deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config | more)[0]

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        train(first := engine(3), 0)
        first.save_checkpoint("saved")
        wanted = train(first, 1)
        (second := engine(0)).load_checkpoint("saved")
        return abs(train(second, 1) / wanted - 1)


def a_checkpoint_writer(on):
    return gap(zero(2) | {"checkpoint": {"writer": {"type": "python"}} if on else {}})


def the_same_under_deepspeeds_launcher(on):
    os.environ.update(CROSS_RANK="0", CROSS_SIZE="1", LOCAL_SIZE="1")
    return a_checkpoint_writer(on)


def the_same_at_stage_3(on):
    return gap(zero(3) | {"checkpoint": {"writer": {"type": "python"}} if on else {}})


@contextlib.contextmanager
def saved(on_nvme):
    config = zero(3, offload_optimizer={"device": "nvme" if on_nvme else "cpu", "nvme_path": "swap"})
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        train(engine := start(0, config, False, 600), 0)
        engine.save_checkpoint(".", "last")
        yield engine


def converting_an_optimizer_on_nvme(on):
    sys.argv[1:] = ["--input_folder=./last", "--output_folder=./universal", "--inject_missing_state"]
    sys.argv += ["--num_extract_workers=1", "--num_merge_workers=1"]
    with saved(on):
        ds_to_universal.main(ds_to_universal.parse_arguments())
    return 0


def saving_it_twice_under_one_tag(on):
    with saved(on) as engine:
        engine.save_checkpoint(".", "last")
    return 0


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for case in (
        a_layer_left_out_of_the_optimizer,
        bf16_without_zero_and_a_fresh_optimizer,
        the_optimizer_on_nvme,
        a_rollback_on_nvme,
        a_group_of_biases_on_nvme,
        a_checkpoint_writer,
        the_same_under_deepspeeds_launcher,
        the_same_at_stage_3,
        converting_an_optimizer_on_nvme,
        saving_it_twice_under_one_tag,
    ):
        without = case(False)
        try:
            print(f"{case.__name__}: the loss is off by {case(True):.0%}, and by {without:.0%} without", flush=True)
        except (KeyError, AttributeError, pickle.UnpicklingError, RuntimeError, FileExistsError) as error:
            print(f"{case.__name__}: {type(error).__name__}: {str(error).partition('. ')[0]}", flush=True)
