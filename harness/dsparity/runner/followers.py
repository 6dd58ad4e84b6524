"""A rig's part in a run under `torchrun`."""

from dsparity.ranks.cluster import Cluster
from dsparity.ranks.job import Failure, Process
from dsparity.ranks.parent import WarmParent
from dsparity.runner.jobs import PLAIN, idle_gpus
from dsparity.runner.launch import Launch
from dsparity.runner.station import Rig
from dsparity.subject import toolchain


def agree(cluster: Cluster, rig: Rig) -> None:
    station = rig.station
    cluster.agree(
        {
            "DeepSpeed": f"{rig.tree.revision.version} with sources {rig.tree.revision.digest}",
            "software": str(station.stack),
            "device": station.place().device,
            "GPUs": ", ".join(station.gpus) or "none",
            "build tools": ", ".join(toolchain.at_hand()) or "none",
        }
    )


def follow(cluster: Cluster, rig: Rig) -> int:
    """Run the leader's jobs until it has no more, and return its exit status."""

    def prepare(role: str, process: Process) -> tuple[WarmParent | Failure, Process]:
        launch = Launch.model_validate(process.payload)
        launch = launch.but(tree=rig.tree, idle=idle_gpus(launch.phases, launch.placement))
        return rig.station.parent if role == PLAIN else rig.parent, process.but(payload=launch.model_dump(mode="json"))

    return cluster.follow(prepare)
