"""A job that needs no launcher's help on a CPU. Its arguments are the names of what else it does."""

import os
import sys

import deepspeed
import torch

if "calls" in sys.argv:
    import dsparity

    dsparity.watch(every=7, json="called.json")

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # which would be built first
if "RANK" not in os.environ:
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)

if "transformers" in sys.argv:
    from transformers import GPT2Config, GPT2LMHeadModel

    # With a cache among the outputs, DeepSpeed 0.18.4 divides its paths by the accumulation steps twice.
    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, use_cache=False))
else:
    model = torch.nn.Sequential(torch.nn.Embedding(32, 16), torch.nn.Linear(16, 32))
first = next(model.parameters()).requires_grad_("unfreezes" not in sys.argv)
config = {
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 2,
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000},
}
engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
for batch in range(20):
    first.requires_grad_(first.requires_grad or batch >= 4)
    output = engine(torch.randint(32, (2, 8)))
    engine.backward(getattr(output, "logits", output).square().mean())
    engine.step()
print("the job has ended")
if "raises" in sys.argv:
    engine.backward(None)
