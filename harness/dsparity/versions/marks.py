"""What a version of DeepSpeed has, told by its public marks and never by its number."""

import functools
import re
from pathlib import Path

from dsparity.schemas.errors import HarnessError, Unsupported
from dsparity.schemas.scenario import Device
from dsparity.versions.tree import Tree


def require_key(tree: Tree, key: str) -> None:
    """DeepSpeed ignores a config key that it does not know, so look for the key where configs are defined."""
    files = [*tree.package.glob("*/*config*.py"), *tree.package.glob("*/constants.py")]
    files += [*tree.package.glob("*/*/*config*.py"), *tree.package.glob("*/*/constants.py")]
    if not any(key in file.read_text(errors="replace") for file in files):
        raise Unsupported(f"this DeepSpeed has no `{key}` setting")


def require_name(tree: Tree, path: str, name: str) -> None:
    """A public class or function, by the file that users import it from."""
    if tree.mentions(path, name):
        return
    if any(
        re.search(rf"^(class|def) {name}\b", file.read_text(errors="replace"), re.MULTILINE)
        for file in tree.package.rglob("*.py")
    ):
        raise HarnessError(f"DeepSpeed has moved `{name}` out of {path}: the harness must follow it")
    raise Unsupported(f"this DeepSpeed has no `{name}`")


def require_engine_method(tree: Tree, method: str) -> None:
    if not tree.mentions("runtime/engine.py", f"def {method}("):
        raise Unsupported(f"this DeepSpeed's engine has no `{method}`")


def binds_device(tree: Tree, ranks: int) -> bool:
    """Whether this version would pass `device_id`, had it made the process group itself, as it does for its users."""
    spares_one_rank = tree.mentions("comm/torch.py", "known_world_size")
    return tree.mentions("comm/torch.py", "device_id=") and not (ranks == 1 and spares_one_rank)


@functools.cache
def predates_safe_loading(package: Path) -> bool:
    """Whether it was written before `torch.load` refused objects. One that forgets the argument in a place was not."""
    return not any(b"weights_only" in file.read_bytes() for file in package.rglob("*.py") if file.is_file())


def accommodations(tree: Tree, device: Device) -> tuple[str, ...]:
    """What `loading.load` changes in DeepSpeed's surroundings."""
    made = ["the shared-memory comm op is off, so that gloo carries every collective", "fp16 is declared supported"]
    made.append("gloo ends collectives in order, as NCCL does")
    loading = ["torch.load takes any object, as it did in this DeepSpeed's time"]
    emulated = ["the GPU is emulated: the CPU's kernels stand in for CUDA's, and gloo for NCCL"]
    by_device = {"cpu": made, "emulated": emulated, "cuda": []}[device]
    return *by_device, *(loading if predates_safe_loading(tree.package) else [])
