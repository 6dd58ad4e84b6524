"""The lines of DeepSpeed that timed and metered steps run. Tracing those steps themselves would spoil their figures."""

from collections.abc import Iterable

from dsparity.meters.lines import collected
from dsparity.rank.launch import Phase
from dsparity.runner.jobs import Jobs
from dsparity.runner.launcher import Target
from dsparity.runner.plan import Launches
from dsparity.schemas.lines import Lines
from dsparity.schemas.scenario import Scenario, Workload


def rehearse(scenario: Scenario, workloads: Iterable[Workload], target: Target) -> Lines:
    """Each is the scenario's own workload or its counterpart. Raises `Stopped` if a launch fails."""
    with target.launcher.parent.folder() as folder:
        for workload in workloads:
            first: tuple[Phase, ...] = () if workload is scenario.workload else ("trace",)
            launches = Launches("costs", workload, ((*first, "rehearse", "meter", "count"),))
            Jobs(scenario, target, folder, lines=folder).run(launches)
        return collected(folder)
