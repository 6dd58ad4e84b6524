"""What a version of DeepSpeed has, told by its public marks and never by its number."""

from dsparity.records.errors import Unsupported
from dsparity.records.scenario import Device, Training
from dsparity.subject import toolchain
from dsparity.subject.tree import Tree


def require_key(tree: Tree, key: str) -> None:
    """DeepSpeed ignores a config key that it does not know, so look for the key where configs are defined."""
    files = [*tree.package.glob("*/*config*.py"), *tree.package.glob("*/constants.py")]
    if not any(key in file.read_text(errors="replace") for file in files):
        raise Unsupported(f"this DeepSpeed has no `{key}` setting")


def require_name(tree: Tree, path: str, name: str) -> None:
    """A public class or function, by the file that users import it from."""
    if not tree.mentions(path, name):
        raise Unsupported(f"this DeepSpeed has no `{name}`")


def require_for(training: Training, tree: Tree, device: Device) -> None:
    """Raise `Unsupported` if the version lacks what the training uses, or `Unequipped` if the machine does."""
    precision = training.precision
    if precision.autocast:
        require_key(tree, "torch_autocast")
    if precision.masters != "fp32":
        require_key(tree, f"{precision.masters}_master_weights_and_grads")
    if precision.moments != "fp32":
        require_key(tree, f"{precision.moments}_optimizer_states")

    if training.optimizer.source == "deepspeed" or training.offload_optimizer or training.compiles:
        toolchain.require_compiler()
    if training.swaps:
        toolchain.require_libaio()
    if device == "cuda" and (training.optimizer.source == "deepspeed" or training.compiler == "deepcompile"):
        toolchain.require_nvcc()


def accommodations(device: Device) -> tuple[str, ...]:
    if device == "cuda":
        return ()
    return ("the shared-memory comm op is off, so that gloo carries every collective", "fp16 is declared supported")
