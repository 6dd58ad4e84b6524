"""AutoSP cannot compile a Llama that checkpoints its activations. It needs a C++ compiler."""

import multiprocessing
import os
import re
import sys
import tempfile
import traceback
from types import SimpleNamespace

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
import transformers
from deepspeed.compile.passes.sp_compile import prepare_autosp_inputs


def main(rank, folder, checkpoints, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building ops that play no part
    deepspeed.compile.util.dc_handle = SimpleNamespace(start_backward=lambda boundary: None)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    torch._dynamo.config.specialize_float = True
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=40, use_cache=False, **sizes))
    if checkpoints:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    config = {"train_micro_batch_size_per_gpu": 3, "sequence_parallel_size": 2}
    config["compile"] = {"deepcompile": True, "passes": ["autosp"]}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]
    engine.compile(backend="inductor", compile_kwargs={"dynamic": True})
    tokens = torch.arange(36).view(3, 12)
    tagged = prepare_autosp_inputs(tokens, tokens.clone(), tokens % 12, torch.ones_like(tokens), seq_dim=1)
    try:
        engine(**dict(zip(("input_ids", "labels", "position_ids", "attention_mask"), tagged, strict=True)))
        outcome = "the forward pass ran"
    except Exception as error:
        if not checkpoints or "must match the size of tensor b" not in str(error):
            raise
        verdict.value = 1
        outcome = re.sub(r"\bs\d+", "length", str(error).splitlines()[1])
    if rank == 0:
        print(f"checkpointing {checkpoints}: {outcome}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    verdict = multiprocessing.Value("b", 0)
    for checkpoints in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.start_processes(main, (folder, checkpoints, verdict), nprocs=2, start_method="fork")
    sys.exit(verdict.value)
