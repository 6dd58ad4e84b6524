"""Under AutoTP, Muon makes each slice orthogonal, and not the matrix."""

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
from transformers import AutoConfig, AutoModelForCausalLM


def configured(model, optimizer, zero, **config):
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "optimizer": optimizer, **config}
    config |= {"zero_optimization": {"reduce_bucket_size": 1000, **zero}, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config)[0]


def llama(kind="llama", heads=4, **more):
    torch.manual_seed(0)
    shape = {"hidden_size": 8 * heads, "num_attention_heads": heads, "num_key_value_heads": heads, **more}
    config = AutoConfig.for_model(
        kind, vocab_size=64, intermediate_size=32, num_hidden_layers=1, pad_token_id=None, **shape
    )
    return AutoModelForCausalLM.from_config(config)


def distance(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


MUON = {"type": "Muon", "params": {"lr": 1.0, "torch_adam": True}}


def update(**config):
    """Of the rows that rank 0 holds."""
    engine = configured(llama(), MUON, {"stage": 1, "reduce_scatter": False}, **config)
    weight, tokens = engine.module.model.layers[0].mlp.up_proj.weight, torch.randint(64, (4, 32))
    before = weight.detach().clone()
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)
    engine.step()
    return (weight.detach() - before)[:16]


def is_present():
    whole = update()
    off = distance(update(tensor_parallel={"autotp_size": 2}), whole)
    say(f"under AutoTP, the update of rank 0's rows is off by {off:.1f}")
    return dist.get_rank() == 0 and off > 0.1


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch._dynamo.config.disable = True  # saves compiling
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    if is_present():
        verdict.value = 1
    dist.barrier()


if __name__ == "__main__":
    verdict = multiprocessing.Value("b", 0)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(main, (folder, verdict), nprocs=2, start_method="fork")
    sys.exit(verdict.value)
