"""Ordinary loops that raise. Each is tried without its trigger and with it."""

import contextlib
import os
import re
import tempfile
import traceback

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.inner, self.head = torch.nn.Embedding(8, 4), torch.nn.Linear(4, 4), torch.nn.Linear(4, 8)
        self.run = lambda layer, hidden: layer(hidden)

    def forward(self, tokens):
        logits = self.head(self.run(self.inner, self.embedding(tokens)))
        return logits.sum(), logits


def train(model, stage, forwards=1, backwards=1, groups=1, zero=None, direct=False, **config):
    config["zero_optimization"] = {"stage": stage, "reduce_bucket_size": 100, **(zero or {})}
    config["zero_optimization"] |= {"stage3_param_persistence_threshold": 0}
    config["train_micro_batch_size_per_gpu"] = 1
    optimizer = torch.optim.AdamW([{"params": list(model.parameters())[start::groups]} for start in range(groups)])
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    for _ in range(2):
        loss = sum(engine(torch.arange(8, device=engine.device))[0] for _ in range(forwards))
        for left in reversed(range(backwards)):
            engine.set_gradient_accumulation_boundary(left == 0)
            loss.backward() if direct else engine.backward(loss, retain_graph=left > 0)
        engine.step()
    return engine


def retained_graph_at_stage_3(on):
    train(Model(), 3, backwards=1 + on)


def retained_graph_under_deepspeeds_checkpointing(on):
    model = Model()
    model.run = deepspeed.checkpointing.checkpoint
    train(model, 1, backwards=1 + on)


def a_checkpointed_layer_twice_in_one_bucket(on):
    model, checkpoint = Model(), deepspeed.checkpointing.checkpoint
    model.run = lambda layer, hidden: checkpoint(layer, checkpoint(layer, hidden))
    train(model, 3, zero={"reduce_bucket_size": 1000 if on else 4})


def clipping_a_scalar_parameter(on):
    model = Model()
    model.gain = torch.nn.Parameter(torch.ones(() if on else (1,)))
    model.run = lambda layer, hidden: layer(hidden) * model.gain
    train(model, 0, gradient_clipping=1.0)


def whole_model_as_a_leaf(on):
    train(Model(), 3, zero={"stage3_module_granularity_threshold": 1000 * on})


def timers_with_two_forwards(on):
    train(Model(), 0, forwards=2, wall_clock_breakdown=on)


def timers_with_two_backwards(on):
    train(Model(), 0, backwards=2, wall_clock_breakdown=on)


def the_profiler_with_two_forwards(on):
    train(Model(), 0, forwards=2, flops_profiler={"enabled": on, "output_file": os.devnull})


def timers_after_a_failed_forward(on):
    engine = train(Model(), 0, wall_clock_breakdown=on)
    with contextlib.suppress(IndexError):
        engine(torch.tensor([99]))
    engine(torch.tensor([0]))


def timers_with_the_model_called(on):
    engine = train(Model(), 0, wall_clock_breakdown=on)
    engine.backward(engine.module(torch.tensor([0]))[0])


def a_torch_scheduler_in_the_config(on):
    train(Model(), 2 * on, scheduler={"type": "CosineAnnealingLR", "params": {"T_max": 10}})


def reading_state_with_two_groups(on):
    train(model := Model(), 2, groups=1 + on)
    for weight in model.parameters():
        deepspeed.utils.safe_get_full_optimizer_state(weight, "exp_avg")


def loading_an_elastic_checkpoint(on):
    with tempfile.TemporaryDirectory() as folder:
        train(Model(), 2, zero={"elastic_checkpoint": on}).save_checkpoint(folder)
        train(Model(), 2, zero={"elastic_checkpoint": on}).load_checkpoint(folder)


def saving_a_loaded_client_state(on):
    with tempfile.TemporaryDirectory() as folder:
        (engine := train(Model(), 0)).save_checkpoint(folder, client_state={"step": 1})
        state = engine.load_checkpoint(folder)[1] if on else {}
        engine.save_checkpoint(folder, client_state=state | {"step": 2})


def offloading_states_with_a_frozen_layer(on):
    model = Model()
    model.inner.requires_grad_(not on)
    train(model, 3).offload_states(include=["lp_params"], pin_memory=False)


def loss_backward_behind_two_forwards(on):
    train(Model(), 2, forwards=1 + on, direct=True)


def offloading_states_under_fp32_accumulation(on):
    dtypes = {"grad_accum_dtype": "fp32" if on else "bf16"}
    train(Model(), 1, bf16={"enabled": True}, data_types=dtypes).offload_states(["lp_params"], pin_memory=False)


def saving_adagrad_under_fp32_accumulation(on):
    model, config = Model(), {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True}
    config |= {"zero_optimization": {"stage": 1, "reduce_bucket_size": 100}, "bf16": {"enabled": True}}
    config["data_types"] = {"grad_accum_dtype": "fp32" if on else "bf16"}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.Adagrad(model.parameters()), config=config)[0]
    with tempfile.TemporaryDirectory() as folder:
        engine.save_checkpoint(folder)


for case in (
    retained_graph_at_stage_3,
    retained_graph_under_deepspeeds_checkpointing,
    a_checkpointed_layer_twice_in_one_bucket,
    clipping_a_scalar_parameter,
    whole_model_as_a_leaf,
    timers_with_two_forwards,
    timers_with_two_backwards,
    the_profiler_with_two_forwards,
    timers_after_a_failed_forward,
    timers_with_the_model_called,
    a_torch_scheduler_in_the_config,
    reading_state_with_two_groups,
    loading_an_elastic_checkpoint,
    saving_a_loaded_client_state,
    offloading_states_with_a_frozen_layer,
    loss_backward_behind_two_forwards,
    offloading_states_under_fp32_accumulation,
    saving_adagrad_under_fp32_accumulation,
):
    case(False)
    try:
        case(True)
        print(f"{case.__name__}: ran")
    except Exception as error:
        words = str(error) or traceback.extract_tb(error.__traceback__)[-1].line
        print(
            f"{case.__name__}: {type(error).__name__}: {re.sub(r'[0-9]{10,}', 'an address', words).partition('. ')[0]}"
        )
