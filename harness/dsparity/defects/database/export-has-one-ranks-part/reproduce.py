"""Below stage 3, `save_16bit_model` writes only rank 0's part of a model that AutoTP or experts divide."""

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
from deepspeed.moe.layer import MoE
from torch import nn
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


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


ADAM = {"type": "AdamW", "params": {"torch_adam": True}}


def lacks_a_part(name, whole, model, **config):
    configured(model, ADAM, {"stage": 1}, **config).save_16bit_model(name, "model.pt")
    dist.barrier()
    written = sum(map(torch.numel, torch.load(f"{name}/model.pt").values()))
    say(f"{name}: save_16bit_model writes {written} of {whole} elements")
    return written < whole


def is_present():
    mixture, model = nn.Sequential(MoE(8, nn.Linear(8, 8, bias=False), num_experts=4, ep_size=2)), llama()
    by_experts = lacks_a_part("MoE", 4 * 8 + 4 * 8 * 8, mixture)
    return lacks_a_part("AutoTP", model.num_parameters(), model, tensor_parallel={"autotp_size": 2}) or by_experts


def main(rank, folder, verdict):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    torch._dynamo.config.disable = True  # saves compiling
    os.chdir(folder)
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
