"""Checks that DeepSpeed trains the same model as plain PyTorch.

The public surface is the `dsparity` command, its JSON, the `DSPARITY_*` settings, dsparity.toml, the stored results,
and the names in `__all__`. Every module in this package is internal.
"""

import importlib
from typing import TYPE_CHECKING

from dsparity.schemas.errors import UsageError

__all__ = ["Result", "UsageError", "check", "watch"]

if TYPE_CHECKING:
    from dsparity.api import Result, check
    from dsparity.watcher.joining import watch
else:

    def __getattr__(name: str) -> object:
        """Imported when first used, since every command and every rank imports this package."""
        if name in __all__:
            module = "dsparity.watcher.joining" if name == "watch" else "dsparity.api"
            return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module 'dsparity' has no attribute {name!r}")
