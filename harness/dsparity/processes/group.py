"""A rank's membership of its process group."""

import contextlib
import json
import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from dsparity.processes import process
from dsparity.processes.cluster import STORE_VARIABLE
from dsparity.schemas.provenance import Placement

# The supervisor's deadline ends a stuck job. The group's own must not fire first, as it would during a native build.
_PATIENCE = timedelta(hours=3)


@dataclass(frozen=True)
class Group:
    rank: int
    size: int
    device: torch.device
    #: The harness's own gloo group, so that its messages never pair with a collective of DeepSpeed's.
    side: Any

    def barrier(self) -> None:
        dist.barrier(self.side)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value on rank 0, and an empty list elsewhere."""
        values: list[Any] = [None] * self.size if self.rank == 0 else []
        dist.gather_object(value, values or None, dst=0, group=self.side)
        return values

    def any(self, flag: bool) -> bool:
        """Whether the flag is set on any rank."""
        count = torch.tensor(int(flag))
        dist.all_reduce(count, group=self.side)
        return bool(count)

    def agree(self, value: Any) -> bool:
        """Whether every rank has the same value."""
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self.side)
        return all(one == value for one in values)

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


def local_device(placement: Placement) -> torch.device:
    if placement.device == "cpu":
        return torch.device("cpu")
    device = torch.device(placement.device, int(os.environ["LOCAL_RANK"]))
    torch.get_device_module(device).set_device(device)
    return device


def join(placement: Placement, *, bind: bool = False) -> Group:
    """`bind` ties the group to the rank's GPU. NCCL then connects at once, and makes subgroups by splitting it."""
    rank, device = int(os.environ["RANK"]), local_device(placement)
    if placement.backend != "nccl":
        # Otherwise gloo's network thread preempts the rank that holds its lock, and spins for a scheduler tick.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # A subgroup takes these defaults, and not its parent's timeout.
    vars(dist.distributed_c10d).update(default_pg_timeout=_PATIENCE, default_pg_nccl_timeout=_PATIENCE)
    dist.init_process_group(
        placement.backend,
        store=_store(placement),
        rank=rank,
        world_size=placement.ranks,
        device_id=device if bind and device.type == "cuda" else None,
    )
    side = dist.new_group(backend="gloo")
    if placement.backend != "nccl" and STORE_VARIABLE not in os.environ:
        process.wait_for_peers_alone()
    return Group(rank, placement.ranks, device, side)


def _store(placement: Placement) -> dist.Store:
    """Where the ranks meet: torchrun's store, or on one host a file in the job's folder, which opens no port."""
    if STORE_VARIABLE not in os.environ:
        return dist.FileStore(str(Path("store").absolute()), placement.ranks)
    host, port, prefix = json.loads(os.environ[STORE_VARIABLE])
    return dist.PrefixStore(prefix, dist.TCPStore(host, port, timeout=_PATIENCE))
