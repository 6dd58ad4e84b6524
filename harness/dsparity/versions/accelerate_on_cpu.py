"""Accelerate and the Trainer use DeepSpeed only on an accelerator. This lets them do so on CPU ranks."""


def allow(device: str) -> None:
    if device != "cpu":
        return
    from accelerate import DistributedType, PartialState
    from transformers import training_args

    PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
    vars(training_args)["is_torch_bf16_gpu_available"] = lambda: True
