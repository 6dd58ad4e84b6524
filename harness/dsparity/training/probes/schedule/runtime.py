"""What DeepCompile's passes ask of their surroundings, supplied without the native op or a GPU.

The passes themselves are DeepSpeed's. They only name the `dc` operators and never run them.
"""

import re

import torch
from deepspeed.accelerator import get_accelerator

from dsparity.schemas.errors import Unsupported
from dsparity.training.loops.work import Context
from dsparity.training.probes.schedule.private_names import internals
from dsparity.versions import marks
from dsparity.versions.tree import Tree

#: What the passes are told the device has, all of it free, so that no verdict depends on the machine's load.
DEVICE_BYTES = 16 * 2**30

#: A schema is a call of `def` with nothing but string literals in it.
_DEFINITION = re.compile(r'\.def\(((?:\s*"[^"]*")+)\s*\)')


class Runtime:
    """Takes the place of the native op's module, and notes what the passes tell it."""

    def __init__(self, context: Context) -> None:
        marks.require_key(context.tree, "deepcompile")
        self.persistent: list[int] = []
        self._library = torch.library.Library("dc", "FRAGMENT")
        for literals in _DEFINITION.findall(internals.source(context.tree.package, "dc_schemas")):
            schema = "".join(re.findall(r'"([^"]*)"', literals))
            if not hasattr(torch.ops.dc, schema.partition("(")[0]):
                self._library.define(schema)
        internals.replace("dc_handle", self)

        accelerator = get_accelerator()
        accelerator.total_memory = accelerator.available_memory = lambda *_: DEVICE_BYTES
        if context.group.device.type == "cpu":
            # The passes give this to `torch.device`, which refuses the CPU accelerator's answer, a rank as text.
            accelerator.current_device = lambda: "cpu"

    def set_persistent(self, parameter: int) -> None:
        self.persistent.append(parameter)


def require_word(tree: Tree, word: str, lack: str) -> None:
    """For a behaviour with no setting or module of its own. Any mention counts, so that a rename is not a `skip`."""
    marks.require_key(tree, "deepcompile")
    if not any(word in file.read_text(errors="replace") for file in (tree.package / "compile").rglob("*.py")):
        raise Unsupported(f"this DeepSpeed {lack}")
