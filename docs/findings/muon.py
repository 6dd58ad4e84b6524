"""Muon under ZeRO and AutoTP, beside the same steps without them."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

torch._dynamo.config.disable = True  # saves compiling the iteration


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
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    optimizer = {"type": "Muon", "params": {"lr": 1.0, "torch_adam": True}}
    config = {"train_micro_batch_size_per_gpu": 1, "optimizer": optimizer, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config | more)[0]


def last_update(stage, factors, **more):
    """Of one matrix, whose gradient in each step is seeded noise times a factor."""
    torch.manual_seed(0)
    model = torch.nn.Linear(16, 16, bias=False)
    engine = start(model, zero_optimization={"stage": stage, "reduce_bucket_size": 1000}, **more)
    for factor in factors:
        before, identity = model.weight.detach().float().clone(), torch.eye(16, dtype=model.weight.dtype)
        engine.backward((engine(identity).float() * torch.randn(16, 16) * factor).sum())
        engine.step()
    return model.weight.detach().float() - before


def distance(found, wanted):
    return f"{(found - wanted).norm() / wanted.norm():.1f}"


def clipping(_folder):
    sizes = [last_update(stage, [0.001], gradient_clipping=1.0).norm() for stage in (0, 1)]
    say(f"a gradient far under the limit: stage 0 moves {sizes[0]:.1f}, stage 1 moves {sizes[1]:.1f}")


def reading(_folder):
    for stage in range(4):
        model, zero = torch.nn.Linear(16, 16, bias=False), {"reduce_bucket_size": 1000, "reduce_scatter": False}
        engine = start(model, zero_optimization={"stage": stage, **zero}, gradient_clipping=0)
        engine.backward((engine(torch.eye(16)) * torch.eye(16) * 25).sum())
        read = deepspeed.utils.safe_get_full_grad(model.weight).norm()
        engine.step()
        reported = f", and reported as {engine.get_global_grad_norm():.0f}" if stage else ""
        say(f"stage {stage}: a gradient with a norm of 100 is read as {read:.0f}{reported}")


def a_falling_loss_scale(_folder):
    def update(overflows, **scale):
        factors = [0.01, *[float("inf")] * overflows, 0.01]
        return last_update(2, factors, gradient_clipping=0, fp16={"enabled": True, **scale})

    for overflows in (1, 2):  # the scale halves at the last of them
        found = update(overflows, initial_scale_power=8, hysteresis=overflows)
        wanted = update(overflows, loss_scale=256)
        say(f"after overflow {overflows} has halved the loss scale, the update is off by {distance(found, wanted)}")


def autocast_to_fp16(_folder):
    for dtype in ("bfloat16", "float16"):
        update = last_update(2, [0.001], gradient_clipping=0, torch_autocast={"enabled": True, "dtype": dtype})
        say(f"under autocast to {dtype}, a matrix moves {update.norm():.1g}")


def resuming(folder):
    def step(engine):
        torch.manual_seed(engine.global_steps)
        engine.backward((engine(torch.eye(16)) * torch.randn(16, 16)).sum())
        engine.step()
        return deepspeed.utils.safe_get_full_fp32_param(engine.module.weight)

    for kept in (False, True):
        zero = {"stage": 3, "reduce_scatter": False, "reduce_bucket_size": 1000}
        more = {"gradient_clipping": 0, "zero_optimization": zero | {"save_muon_momentum_buffer_in_memory": kept}}
        engine, resumed = (start(torch.nn.Linear(16, 16, bias=False), **more) for _ in range(2))
        before = step(engine)
        engine.save_checkpoint(folder, str(kept))
        resumed.load_checkpoint(folder, str(kept))
        off = distance(step(resumed) - before, step(engine) - before)
        say(f"momentum in memory {kept}: the update after a resume is off by {off}")


def accumulating_in_fp32(_folder):
    for dtype in ("bf16", "fp32"):
        model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(4)))
        more = {"bf16": {"enabled": True}, "data_types": {"grad_accum_dtype": dtype}, "gradient_clipping": 0}
        engine = start(model, zero_optimization={"stage": 2, "reduce_bucket_size": 10**4}, **more)
        before = [layer.bias.detach().clone() for layer in model]
        engine.backward(engine(torch.eye(16, dtype=torch.bfloat16)).sum())
        engine.step()
        moved = sum(not layer.bias.equal(bias) for layer, bias in zip(model, before, strict=True))
        say(f"accumulating in {dtype}, {moved} of 4 biases learn")


def tensor_parallelism(_folder):
    updates = []
    for more in ({}, {"tensor_parallel": {"autotp_size": 2}}):
        torch.manual_seed(0)
        shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1}
        engine = start(LlamaForCausalLM(LlamaConfig(vocab_size=64, **shape)), gradient_clipping=0, **more)
        weight, tokens = engine.module.model.layers[0].mlp.up_proj.weight, torch.randint(64, (4, 32))
        before = weight.detach().clone()
        engine.backward(engine(input_ids=tokens, labels=tokens).loss)
        engine.step()
        updates.append((weight.detach() - before)[:16])
    say(f"under AutoTP, the update of rank 0's rows is off by {distance(updates[1], updates[0])}")


def main(rank, folder, case):
    join(rank, folder)
    case(folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    cases = (clipping, reading, a_falling_loss_scale, autocast_to_fp16, resuming, accumulating_in_fp32)
    for case in (*cases, tensor_parallelism):
        with tempfile.TemporaryDirectory() as folder:
            try:
                torch.multiprocessing.start_processes(main, (folder, case), nprocs=2, start_method="fork")
            except torch.multiprocessing.ProcessRaisedException as error:
                print(f"{case.__name__}: {str(error).strip().splitlines()[-1][:64]}", flush=True)
