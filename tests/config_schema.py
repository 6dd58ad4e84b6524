"""The entry of a process that lists every key of the config that its DeepSpeed reads."""

import contextlib
import typing

#: The sections that DeepSpeed parses with pydantic, by the attribute that holds each.
MODELS = {
    "zero_optimization": "zero_config",
    "fp16": "float16_config",
    "bf16": "bfloat16_config",
    "compile": "compile_config",
    "tensor_parallel": "tensor_parallel_config",
}


class Asking(dict):
    """Notes each key that is looked for in it."""

    def __init__(self, content):
        super().__init__(content)
        self.asked = set()

    def __contains__(self, key):
        self.asked.add(key)
        return super().__contains__(key)

    def get(self, key, default=None):
        self.asked.add(key)
        return super().get(key, default)

    def keys(self):
        return self

    def __copy__(self):
        return self


def keys(_payload):
    import deepspeed
    from deepspeed.runtime import config

    config._reject_removed_config_keys = lambda _: None
    least = {"train_micro_batch_size_per_gpu": 1}
    parsed = deepspeed.DeepSpeedConfig(top := Asking(least))
    found = set(top.asked)
    for name in top.asked - MODELS.keys():
        section = Asking({"enabled": True, "type": "Adam"})
        with contextlib.suppress(Exception):  # it is no section, or it needs more
            deepspeed.DeepSpeedConfig(least | {name: section})
        found |= {f"{name}.{key}" for key in section.asked}
    for name, attribute in MODELS.items():
        found |= {name, *fields(type(getattr(parsed, attribute)), name)}
    return sorted(key for key in found if not any(other.startswith(f"{key}.") for other in found))


def fields(model, section):
    for name, field in model.model_fields.items():
        yield (key := f"{section}.{field.alias or name}")
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            yield from fields(kind, key) if hasattr(kind, "model_fields") else ()
