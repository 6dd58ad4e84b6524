"""Ordinary ways to build a model that go wrong under `zero.Init`. Each is first tried with the context turned off."""

import os

import deepspeed
import torch
import torch.distributed as dist

CONFIG = {
    "train_micro_batch_size_per_gpu": 1,
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 3, "reduce_bucket_size": 100},
}


def torchs_encoder(on):
    with deepspeed.zero.Init(config_dict_or_path=CONFIG, enabled=on):
        model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(4, 1, 4), 2, enable_nested_tensor=False)
    deepspeed.initialize(model=model, config=CONFIG)
    return f"{sum(weight.ds_numel for weight in model.parameters())} elements"


def what_apply_returns(on):
    with deepspeed.zero.Init(config_dict_or_path=CONFIG, enabled=on):
        return type(torch.nn.Linear(4, 4).apply(lambda _: None)).__name__


def a_model_given_whole(on):
    model = torch.nn.Linear(4, 4)
    if on:
        deepspeed.zero.Init(module=model, config_dict_or_path=CONFIG)
    return deepspeed.initialize(model=model, config=CONFIG)[0].module.weight.dtype


if __name__ == "__main__":
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    for case in (torchs_encoder, what_apply_returns, a_model_given_whole):
        print(f"{case.__name__}: {case(False)}, and under zero.Init {case(True)}", flush=True)
