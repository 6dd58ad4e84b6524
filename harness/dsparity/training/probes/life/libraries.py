"""What the probes that go through `transformers` and PEFT share."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from dsparity.parity.replay import StayInFloat64, use_eager_experts
from dsparity.processes.job import RAISED_BY
from dsparity.schemas.errors import Unequipped


def require(*packages: str) -> None:
    if lacking := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise Unequipped(f"needs {' and '.join(lacking)}: pip install 'dsparity[hf]'")


def with_lora(model: nn.Module, targets: Sequence[str], **more: Any) -> Any:
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=list(targets), **more))


def in_float64(model: nn.Module, run: Callable[[nn.Module], Tensor]) -> Tensor:
    use_eager_experts(model)
    with StayInFloat64():
        return run(model.double())


@contextlib.contextmanager
def against_deepspeed() -> Iterator[None]:
    """Around code that has run without DeepSpeed, so that an exception counts wherever it is raised."""
    try:
        yield
    except Exception as error:
        error.add_note(f"{RAISED_BY}deepspeed")
        raise
