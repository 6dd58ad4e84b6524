"""Accelerate and the Trainer use DeepSpeed only on an accelerator. This lets them do so without a real one."""

import os


def allow(device: str) -> None:
    if device == "cuda":
        return
    import torch.distributed as dist
    from accelerate import DistributedType, PartialState
    from transformers import training_args

    if device == "emulated":
        os.environ["ACCELERATE_TORCH_DEVICE"] = f"{device}:{os.environ['LOCAL_RANK']}"
    PartialState._prepare_backend = lambda *_, **__: (dist.get_backend(), DistributedType.MULTI_CPU)
    vars(training_args)["is_torch_bf16_gpu_available"] = lambda: True
