"""The text of a finding's script: the code that its ranks ran, a main program, and the training as plain data."""

import functools
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from dsparity.capture.internals import Internals
from dsparity.catalogue.draws import Draw
from dsparity.hunt import standalone
from dsparity.hunt.bundling import Bundle
from dsparity.parity.expectations import Expectations, optimizer_of
from dsparity.parity.optimizers.registry import algorithm_of
from dsparity.processes.group import Group
from dsparity.schemas.base import Data
from dsparity.schemas.mesh import Mesh
from dsparity.schemas.models import Llama
from dsparity.schemas.training import Optimizer, Training
from dsparity.training.features.hooks import Hooks, overrides
from dsparity.training.features.loop.leaks import OpenFiles
from dsparity.training.features.registry import Features
from dsparity.training.models import blocks, llama
from dsparity.training.models import registry as models

#: With so large an epsilon Adam's step follows the gradient's size, so that a wrong gradient shows in the update.
_EPSILON = 0.01
#: A script leaves out the classes that only watch a run, or judge what it does not compare.
_WATCHING = {"begin_judged_run", "saw_step", "leap", "reading_state", "report", "evidence"}
_FOLLOWED = {"micro_batches", "loss_weights", "edited_gradients", "overflows_in"}


def source(draw: Draw, fault: str) -> str:
    training = draw.scenario("hunt/draw").workload
    assert isinstance(training, Training)
    spec = training.optimizer
    if "eps" in algorithm_of(spec).arguments or spec.rule == "torch":
        spec = spec.replace(eps=_EPSILON, params=spec.params | ({"eps": _EPSILON} if spec.rule == "torch" else {}))
    plan = _plan(Features(training.replace(optimizer=spec)), draw.ranks)
    kinds = [kind for launch in plan.launches for kind in launch.hooks]
    bundle = Bundle(
        [*filter(None, (plan.model, plan.batch, plan.mark)), *kinds, *plan.expectations, standalone.main],
        [_scope(launch.training) for launch in plan.launches],
        (Hooks, Expectations, Group, Mesh, Internals),
    )
    text = f"{', '.join(draw.words)}.\n\nThe same training runs in plain PyTorch beside it. dsparity saw: {fault}\n"
    call = f"if __name__ == '__main__':\n    main({_literal(plan, bundle, 1)})\n"
    return "\n\n\n".join([repr(text[0].upper() + text[1:]), bundle.source(), call])


def _plan(features: Features, ranks: int) -> SimpleNamespace:
    training, algorithm = features.training, algorithm_of(features.training.optimizer)
    judged, is_llama = training.optimizer.rule not in ("muon", "zenflow"), isinstance(training.model, Llama)
    rounds = training.precision.compute != "fp32" or training.precision.communication or training.has("bf16-base")
    groups = _groups(features) if judged else {}
    launches = []
    for segment in features.segments():
        own, count = Features(segment.training or training), ranks + segment.extra_ranks
        launches.append(
            SimpleNamespace(
                ranks=count,
                config=own.config(count),
                hooks=[one for one in own.hooks if overrides(one, Hooks) - _WATCHING and one is not OpenFiles],
                segment=segment.replace(training=None),
                last=features.course.early if segment.last == training.steps else segment.last,
                mesh=own.mesh.sizes,
                training=own.training,
            )
        )
    return SimpleNamespace(
        launches=launches,
        model=llama.LanguageModel if is_llama else blocks.Network,
        batch=llama.batch if is_llama else blocks.batch,
        mark=None if is_llama else blocks.mark,
        dtype={"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}[training.precision.weights],
        optimizer=algorithm.config_type if judged else "SGD",
        arguments=algorithm.arguments if judged else {"lr": 0},
        moments=algorithm.moments,
        groups=[(names, {"lr": lr, "weight_decay": decay}) for (lr, decay), names in groups.items()],
        rates=_rates(features, ["", *(names[0] for names in groups.values())]) if judged else [],
        expectations=[type(one) for one in features.expectations if overrides(type(one), Expectations) & _FOLLOWED],
        compares_updates=judged and not is_llama,
        tolerance=(0.02 if is_llama else 0.2) if rounds else 0.002,
    )


def _groups(features: Features) -> dict[tuple[float, float], list[str]]:
    """By rate and weight decay, the tensors that have other ones than the optimizer's own."""
    usual, groups = features.training.optimizer, dict[tuple[float, float], list[str]]()
    for name, _ in models.unseeded(features.training.model).named_parameters():
        if (spec := optimizer_of(features.expectations, usual, name)) != usual:
            groups.setdefault((spec.lr, spec.weight_decay), []).append(name)
    return groups


def _rates(features: Features, names: Iterable[str]) -> list[list[dict[str, Any]]]:
    """For a tensor of each group, and by step, what the reference takes the schedule to give."""

    def moved(spec: Optimizer) -> dict[str, Any]:
        return {key: one for key, one in algorithm_of(spec).arguments.items() if key in ("lr", "betas", "momentum")}

    at = functools.partial(optimizer_of, features.expectations, features.training.optimizer)
    scheduled = features.training.schedule or features.training.has("rates-by-hand")
    return [[moved(at(name, done)) for done in range(features.course.early)] for name in names if scheduled]


def _scope(training: Training) -> dict[str, Any]:
    """What the models and the hooks call the parts of a training."""
    options = training.model_options
    return {"spec": training.model, "options": options, "self": SimpleNamespace(training=training, _options=options)}


def _literal(value: Any, bundle: Bundle, depth: int) -> str:
    """A schema becomes a namespace of those fields and properties that the code mentions."""
    if isinstance(value, Data):
        properties = (name for name, one in vars(type(value)).items() if isinstance(one, property) and name != "mesh")
        names = (name for name in (*type(value).model_fields, *properties) if name in bundle.mentions)
        fields = {name: _literal(getattr(value, name), bundle, depth + 1) for name in names}
        if isinstance(value, Training):
            fields["has"] = (
                f"lambda *names: any(name in {(*value.loop_options, *value.model_options)} for name in names)"
            )
        return f"SimpleNamespace({', '.join(f'{name}={text}' for name, text in fields.items())})"
    if isinstance(value, SimpleNamespace):
        indent = "\n" + "    " * depth
        lines = (f"{indent}    {name}={_literal(one, bundle, depth + 1)}," for name, one in vars(value).items())
        return f"SimpleNamespace({''.join(lines)}{indent})"
    if isinstance(value, list):
        return f"[{', '.join(_literal(one, bundle, depth) for one in value)}]"
    return bundle.name_of(value) if callable(value) else repr(value)
