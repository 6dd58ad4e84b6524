"""AutoTP does not reduce the gradients of the norms on Q and K."""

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


def is_present():
    model, tokens = llama("qwen3"), torch.arange(8)[None]
    engine = configured(
        model, {"type": "AdamW", "params": {"torch_adam": True}}, {"stage": 0}, tensor_parallel={"autotp_size": 2}
    )
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)
    gradients = [None, None]
    dist.all_gather_object(gradients, model.model.layers[0].self_attn.q_norm.weight.grad)
    say(f"the two ranks' gradients of the norm on Q are {distance(*gradients):.1f} apart")
    return distance(*gradients) > 0.01


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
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
