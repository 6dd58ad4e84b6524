"""Training loops as users write them, for `trials.watch.job.run`. Each is given the rank's group."""

import copy
import functools
import hashlib
from pathlib import Path

import deepspeed
import safetensors.torch
import torch
from torch import nn
from torch.utils import checkpoint

from dsparity.capture import engine_state
from dsparity.watcher import exchange, sketches


class Net(nn.Module):
    """Its tensors have the names that the planted faults ask for, and one is larger than a sample."""

    def __init__(self):
        super().__init__()
        sizes = [(8, 40), (40, 40), (40, 4)]
        self.blocks = nn.ModuleList(nn.ModuleDict({"up": nn.Linear(*size)}) for size in sizes)
        self.statistics, self.dropout = nn.BatchNorm1d(8), nn.Dropout(0.1)

    def hidden(self, features):
        return self.dropout(self.blocks[1].up(self.blocks[0].up(features).tanh()).tanh())

    def forward(self, features):
        return self.blocks[2].up(self.hidden(self.statistics(features)))


def start(group, stage=2, dtype=None, model=None, optimizer="AdamW", scheduler=None, **config):
    torch.manual_seed(0)
    model = (model or Net()).to({"bf16": torch.bfloat16, "fp16": torch.float16}.get(dtype))
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "stage3_param_persistence_threshold": 50},
        **({dtype: {"enabled": True} | ({"initial_scale_power": 8} if dtype == "fp16" else {})} if dtype else {}),
        **config,
    }
    config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True
    if isinstance(optimizer, dict):
        config["optimizer"], optimizer = optimizer, None
    else:
        optimizer = getattr(torch.optim, optimizer)(model.parameters(), lr=0.01)
    if isinstance(scheduler, dict):
        config["scheduler"], scheduler = scheduler, None
    elif scheduler:
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config)[0]
    torch.manual_seed(1 + group.rank)
    return engine


def inputs(engine):
    return torch.randn(4, 8).to(next(engine.parameters()).dtype)


def loss_of(engine):
    return nn.functional.cross_entropy(engine(inputs(engine)).float(), torch.randint(4, (4,)))


def train(engine, steps, before_step=lambda: None, after_step=lambda: None):
    for _ in range(steps * engine.gradient_accumulation_steps()):
        engine.backward(loss_of(engine))
        before_step()
        engine.step()
        after_step()


def digest(engine):
    tensors = [one for weight in engine.module.parameters() for one in engine_state.weights(engine, weight)]
    parts = (one.detach().double().numpy().tobytes() for one in (*tensors, torch.get_rng_state()))
    return hashlib.sha256(b"".join(parts)).hexdigest()


def plain(group, steps=4, **settings):
    train(engine := start(group, **settings), steps)
    return digest(engine)


def selectively_checkpointed(group):
    class Selective(Net):
        def hidden(self, features):
            context = functools.partial(checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
            return checkpoint.checkpoint(super().hidden, features, use_reentrant=False, context_fn=context)

    torch.manual_seed(0)
    return plain(group, stage=3, model=Selective())


def compiled(group):
    engine = start(group)
    engine.compile(backend="aot_eager")
    train(engine, 3)
    return digest(engine)


def two_engines(group):
    first, second = start(group, stage=2), start(group, stage=3)
    for _ in range(3):
        train(first, 1)
        train(second, 1)


def through_another_engine(group, freezes):
    """As a GAN's generator learns through its discriminator."""
    critic, maker = start(group), start(group, model=nn.Linear(8, 8))
    for _ in range(3):
        critic.zero_grad()
        train(critic, 1)
        critic.requires_grad_(not freezes)
        maker.backward((critic.module if freezes else critic)(maker(inputs(maker))).mean())
        maker.step()
        critic.requires_grad_(True)


def unfreezing(group, at):
    model = Net()
    model.blocks[0].requires_grad_(False)
    train(engine := start(group, model=model), at - 1)
    model.requires_grad_(True)
    train(engine, 1)


def freezing(group):
    train(engine := start(group), 2)
    engine.module.blocks[0].requires_grad_(False)
    train(engine, 1)


def editing(group, stage):
    """Keeps an average inside the model, clamps a weight, masks a gradient, and differentiates without accumulating."""
    model = Net()
    model.average = copy.deepcopy(model.blocks).requires_grad_(False)
    engine = start(group, stage, model=model)
    model.blocks[1].up.weight.register_hook(torch.triu)

    @torch.no_grad()
    def edit():
        model.blocks[0].up.weight.clamp_(-0.1, 0.1)
        for average, own in zip(model.average.parameters(), model.blocks.parameters(), strict=True):
            average.lerp_(own, 0.1)

    def differentiate():
        torch.autograd.grad(model.blocks[2].up.weight.square().sum(), model.blocks[2].up.weight)

    train(engine, 3, differentiate, edit)


def editing_a_gathered_weight(group):
    """Stage 3 keeps a small one whole between steps."""
    engine = start(group, 3)
    train(engine, 3, after_step=lambda: engine.module.blocks[2].up.bias.data.clamp_(-0.01, 0.01))


def clipping(group, stage, limit):
    engine = start(group, stage)
    train(engine, 3, lambda: nn.utils.clip_grad_norm_(engine.parameters(), limit))


def outside_term(group, directly):
    engine = start(group, gradient_accumulation_steps=2)
    for _ in range(4):
        loss = loss_of(engine) + engine.module.blocks[0].up.weight.square().sum()
        loss.backward() if directly else engine.backward(loss)
        engine.step()


def clearing_each_micro_batch(group, stage):
    engine = start(group, stage, gradient_accumulation_steps=2)
    train(engine, 3, after_step=engine.zero_grad)


def stepping_the_scheduler(group):
    engine = start(group, scheduler=True)
    train(engine, 5, after_step=engine.lr_scheduler.step)


def loading_weights_late(group):
    train(engine := start(group), 7)
    engine.module.load_state_dict(Net().state_dict())
    train(engine, 1)


def resuming(group, folder, load=None, **settings):
    train(first := start(group, **settings), 2)
    first.save_checkpoint(folder)
    second = start(group, **settings)
    second.load_checkpoint(folder, **load or {})
    train(second, 2)


def exporting(group, folder, how):
    train(engine := start(group, 3, "bf16"), 2)
    if how == "gathered":
        engine.save_16bit_model(folder)
    elif group.rank == 0:
        state = {name: one.detach().clone() for name, one in engine.module.state_dict().items()}
        safetensors.torch.save_file(state, Path(folder, "model.safetensors"))


def with_positions(group):
    config = {"train_micro_batch_size_per_gpu": 4, "bf16": {"enabled": True}, "zero_optimization": {"stage": 3}}
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    with deepspeed.zero.Init(config_dict_or_path=config):
        model = Net()
        model.register_buffer("positions", torch.arange(1000.0))
    train(start(group, 3, "bf16", model), 1)


def with_a_broken_watch(group, on_rank):
    train(engine := start(group), 1)
    if group.rank == on_rank:
        sketches.projected = lambda *_, **__: 1 / 0
    train(engine, 3)
    return digest(engine)


def with_one_rank_watched(group):
    from dsparity.watcher.session import Session

    told, exchange.PATIENCE_SECONDS = [], 1.0
    if group.rank == 0:
        Session(told.append, every=1)
    return plain(group), [getattr(one, "text", "") for one in told]
