"""Models that 2 ranks divide by AutoTP or by experts: what is exported, and three trainings that crash."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from transformers import AutoConfig, AutoModelForCausalLM


def join(rank, folder):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    torch.set_num_threads(1)


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def start(model, **more):
    optimizer = {"type": "AdamW", "params": {"torch_adam": True}}
    config = {"train_micro_batch_size_per_gpu": 1, "optimizer": optimizer}
    config["zero_optimization"] = {"stage": 1, "reduce_bucket_size": 1000}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config | more)[0]


def language_model(kind, heads=4, **more):
    torch.manual_seed(0)
    shape = {
        "hidden_size": 8 * heads,
        "intermediate_size": 32,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
    }
    config = AutoConfig.for_model(kind, vocab_size=64, num_hidden_layers=1, pad_token_id=None, **shape, **more)
    return AutoModelForCausalLM.from_config(config)


def export(name, whole, engine, folder):
    engine.save_16bit_model(folder, "model.pt")
    engine.save_checkpoint(folder, "saved")
    if dist.get_rank() == 0:
        written = sum(map(torch.numel, torch.load(f"{folder}/model.pt").values()))
        say(f"{name}: save_16bit_model writes {written} of {whole} elements")
        try:
            get_fp32_state_dict_from_zero_checkpoint(folder, "saved")
        except ValueError:
            say(f"{name}: zero_to_fp32 raises ValueError")


def autotp(folder):
    model = language_model("llama")
    export("AutoTP", model.num_parameters(), start(model, tensor_parallel={"autotp_size": 2}), folder)


def autoep(folder):
    model, section = language_model("mixtral", num_local_experts=4), {"enabled": True, "autoep_size": 2}
    export("AutoEP", model.num_parameters(), start(model, expert_parallel=section), folder)


def moe_layer(folder):
    model = torch.nn.Sequential(MoE(8, torch.nn.Linear(8, 8, bias=False), num_experts=4, ep_size=2))
    export("the MoE layer", 4 * 8 + 4 * 8 * 8, start(model), folder)


def phi3_under_its_preset(_folder):
    engine = start(language_model("phi3"), tensor_parallel={"autotp_size": 2, "preset_model": "phi3"})
    engine(input_ids=torch.arange(8)[None])


def overlap_under_autocast(_folder):
    section, tokens = {"autotp_size": 2, "tp_overlap_comm": True}, torch.arange(8)[None]
    autocast = {"enabled": True, "dtype": "bfloat16"}
    engine = start(language_model("llama"), tensor_parallel=section, torch_autocast=autocast)
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)


def a_checkpoint_writer(_folder):
    start(language_model("llama"), tensor_parallel={"autotp_size": 2}, checkpoint={"writer": {"type": "python"}})


def uneven_heads_under_zero_init(_folder):
    zero = {"stage": 3, "reduce_bucket_size": 1000, "stage3_param_persistence_threshold": 0}
    more = {"tensor_parallel": {"autotp_size": 2}, "zero_optimization": zero | {"stage3_prefetch_bucket_size": 3700}}
    for heads in (4, 3):
        with deepspeed.zero.Init(config_dict_or_path={"train_micro_batch_size_per_gpu": 1, **more}):
            model = language_model("llama", heads)
        engine, tokens = start(model, **more), torch.arange(8)[None]
        for _ in range(3):
            engine.backward(engine(input_ids=tokens, labels=tokens).loss)
            engine.step()
        say(f"{heads} heads under zero.Init: trains")


def main(rank, folder, case):
    join(rank, folder)
    case(folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    for case in (
        autotp,
        autoep,
        moe_layer,
        phi3_under_its_preset,
        overlap_under_autocast,
        a_checkpoint_writer,
        uneven_heads_under_zero_init,
    ):
        with tempfile.TemporaryDirectory() as folder:
            try:
                torch.multiprocessing.start_processes(main, (folder, case), nprocs=2, start_method="fork")
            except torch.multiprocessing.ProcessRaisedException as error:
                print(f"{case.__name__}: {str(error).strip().splitlines()[-1][:64]}", flush=True)
            except torch.multiprocessing.ProcessExitedException as error:
                print(f"{case.__name__}: {error.signal_name}", flush=True)
