"""Gloo as a stand-in for NCCL."""

import os
from typing import Any

import torch.distributed as dist


def keep_order() -> None:
    """From here on, a new group's collectives end in the order in which they began, as NCCL's do.

    Code for GPUs may wait for the last of several alone. On gloo's two threads, it would then be wrong by chance.
    """
    kind: Any = dist.ProcessGroupGloo
    construct = kind.__init__

    def with_one_thread(group: Any, *given: Any, **named: Any) -> None:
        if named.keys() != {"timeout"}:  # not as `new_group` calls it
            construct(group, *given, **named)
            return
        options, interface = kind._Options(), os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
        options._devices = [kind.create_device(interface=interface) if interface else kind.create_default_device()]
        options._threads, options._timeout = 1, named["timeout"]
        construct(group, *given, options)

    kind.__init__ = with_one_thread
