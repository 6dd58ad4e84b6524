"""The trainings that the trials watch. Each runs in a rank, and is given its group."""

import contextlib
import os
import resource
import time
from collections.abc import Iterator
from typing import Any

import deepspeed
import torch
import transformers

from dsparity.processes.group import Group
from dsparity.versions import accelerate_on_cpu
from dsparity.watcher.observing import Guard


def long(group: Group, steps: int, stage: int, dtype: str) -> None:
    """A small Llama that learns to count, with accumulation, clipping and a schedule."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2, use_cache=False))
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 0.5,
        "optimizer": {"type": "AdamW", "params": {"lr": 3e-3, "weight_decay": 0.1}},
        "scheduler": {"type": "WarmupCosineLR", "params": {"warmup_num_steps": 20, "total_num_steps": steps}},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 20_000},
    }
    engine = deepspeed.initialize(model=model, config=config | ({} if dtype == "fp32" else {dtype: {"enabled": True}}))[
        0
    ]
    torch.manual_seed(1 + group.rank)
    while engine.global_steps - engine.skipped_steps < steps:
        tokens = torch.randint(1, 3, (2, 8)).cumsum(1).add(torch.randint(64, (2, 1))) % 64
        engine.backward(engine(tokens, labels=tokens).loss)
        engine.step()


def under_the_trainer(group: Group, name: str, width: int | None, steps: int, rows: int, length: int) -> dict[str, Any]:
    """Each step's CPU time and the part of it that the watch's own code took, and the peak of memory.

    With a `width`, the architecture is narrowed and its weights are random.
    """
    accelerate_on_cpu.allow("cpu")
    os.environ["LOCAL_WORLD_SIZE"] = str(group.size)
    torch.manual_seed(0)
    kind = transformers.AutoModelForCausalLM
    narrow = transformers.AutoConfig.from_pretrained(name, n_embd=width, n_head=2) if width else None
    model = kind.from_config(narrow) if narrow else kind.from_pretrained(name)
    marks, own = list[tuple[float, float]](), [0.0]
    shielding = Guard.shielding

    def timed(self: Guard) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield from shielding.__wrapped__(self)  # type: ignore[attr-defined]
        finally:
            own[0] += time.thread_time() - started

    class Marking(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            marks.append((time.process_time(), own[0]))

        on_train_begin = on_step_end

    Guard.shielding = contextlib.contextmanager(timed)  # type: ignore[method-assign]
    config = dict.fromkeys(
        ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"), "auto"
    )
    arguments = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=rows,
        max_steps=steps,
        save_strategy="no",
        report_to=[],
        deepspeed=config | {"zero_optimization": {"stage": 2, "reduce_bucket_size": "auto"}},
    )
    data = [{"input_ids": one, "labels": one} for one in torch.randint(50_000, (rows * group.size * steps, length))]
    size = sum(one.numel() for one in model.parameters())
    transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Marking()]).train()
    seconds, watching = (
        torch.tensor(marks, dtype=torch.float64).diff(dim=0)[:, column].tolist() for column in range(2)
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"parameters": size, "seconds": seconds, "watching": watching, "peak": peak}
