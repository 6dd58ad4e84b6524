"""DeepCompile's AutoTP pass, in two launches that share Inductor's cache."""

import copy
import multiprocessing
import os
import sys
import tempfile
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM


def main(rank, folder, launch, errors):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", TORCHINDUCTOR_CACHE_DIR=folder)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store{launch}", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1}
    model, tokens = LlamaForCausalLM(LlamaConfig(vocab_size=64, use_cache=False, **shape)), torch.randint(64, (2, 8))
    plain = copy.deepcopy(model)
    plain(input_ids=tokens, labels=tokens).loss.backward()
    config = {"train_micro_batch_size_per_gpu": 2, "tensor_parallel": {"autotp_size": 2}}
    config["compile"] = {"deepcompile": True, "passes": ["autotp"]}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters()), config=config)[0]
    engine.compile()
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)
    found, wanted = (one.model.embed_tokens.weight.grad for one in (model, plain))
    if rank == 0:
        errors[launch - 1] = ((found - wanted).norm() / wanted.norm()).item()
        print(f"launch {launch}: the embedding's gradient is off by {errors[launch - 1]:.1f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    errors = multiprocessing.Array("d", 2)
    with tempfile.TemporaryDirectory() as folder:
        for launch in (1, 2):
            torch.multiprocessing.start_processes(main, (folder, launch, errors), nprocs=2, start_method="fork")
    sys.exit(errors[1] > errors[0] + 0.1)
