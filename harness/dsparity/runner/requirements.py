"""Whether a workload can run on this machine and this DeepSpeed, told before any job is started."""

from dsparity.processes.cluster import Cluster
from dsparity.processes.job import Failure
from dsparity.runner.blame import LACKS, Stopped, blame
from dsparity.runner.launcher import Target
from dsparity.schemas.errors import Unequipped, Unsupported
from dsparity.schemas.scenario import Scenario, Workload
from dsparity.schemas.training import Training
from dsparity.training.features.registry import Features

_ONE_PROCESS_A_GPU = "needs a GPU for each rank in Exclusive-Process mode: use fewer ranks, or nvidia-smi -c DEFAULT"


def require(
    scenario: Scenario, workload: Workload, target: Target, cluster: Cluster | None = None, saver: Target | None = None
) -> None:
    """Raises `Stopped` where it cannot."""
    launcher = target.launcher
    placement = launcher.place(scenario.ranks, cluster)
    features = Features(workload) if isinstance(workload, Training) else None
    if scenario.cuda_only and placement.device != "cuda":
        raise Stopped("machine", "needs a CUDA GPU")
    if scenario.gpu_branches and placement.device == "cpu":
        raise Stopped("machine", "needs a GPU's code: use --device emulated, or leave --device out")
    extra = max(segment.extra_ranks for segment in features.segments()) if features else 0
    if launcher.exclusive and launcher.place(placement.ranks + extra, cluster).shared_gpu:
        raise Stopped("machine", _ONE_PROCESS_A_GPU, settled=False)
    if cluster and cluster.spread(placement, len(launcher.gpus)) is None:
        raise Stopped("machine", f"needs {placement.ranks} ranks, which torchrun's nodes cannot share evenly")
    if isinstance(target.parent, Failure):
        raise blame(target.parent)
    if features is None:
        return
    if placement.ranks % features.mesh.model_ranks:
        raise Stopped("machine", f"needs a number of ranks that {features.mesh.model_ranks} divides")
    if cluster and any(feature.needs_shared_folder for feature in features):
        raise Stopped("machine", "cannot run under torchrun, whose nodes need not share a folder for the checkpoint")
    try:
        for one in filter(None, (target, saver)):
            features.require(one.tree, placement.device)
    except (Unsupported, Unequipped) as lack:
        raise Stopped(LACKS[type(lack)], str(lack), settled=not isinstance(lack, Unequipped)) from lack
