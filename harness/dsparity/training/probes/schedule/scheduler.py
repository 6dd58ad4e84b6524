"""`fast_free_schedule`: on whole graphs, and on contests that one of its rules must decide."""

import functools
from collections.abc import Callable

from torch.fx import Graph

from dsparity.parity.rule import Checker
from dsparity.schemas.verdict import Claim
from dsparity.training.loops.work import Context
from dsparity.training.probes.probe import ProbeWork
from dsparity.training.probes.schedule import graphs, plans
from dsparity.training.probes.schedule.plans import Plan
from dsparity.training.probes.schedule.private_names import internals
from dsparity.training.probes.schedule.runtime import DEVICE_BYTES, Runtime

_SLOW = 100.0


class SchedulerWork(ProbeWork):
    """A step schedules one graph."""

    # The constructor fills the scheduler's only cache, and a step on a large graph takes seconds.
    warm_up = 0

    def __init__(self, context: Context, plan: Plan) -> None:
        self.one_step_suffices = len(plan.parameters) >= 1000
        self.context, self.plan, self.runtime = context, plan, Runtime(context)
        self._scheduler = internals.find("fast_free_schedule")
        self._latest = self.schedule(graphs.build(plans.chain(1, 0)))

    def graph(self) -> Graph:
        return graphs.build(self.plan)

    def schedule(self, graph: Graph) -> Graph:
        self._latest = self._scheduler(graph, DEVICE_BYTES, 0, debug_log=False)
        return self._latest

    def next_step(self) -> Callable[[], object]:
        return functools.partial(self.schedule, self.graph())

    def figures(self) -> dict[str, float]:
        return {"gathered_bytes": graphs.peak_gathered_bytes(self.plan, self._latest)}


class WholeGraph(SchedulerWork):
    def __init__(self, context: Context, shape: str, parameters: int) -> None:
        super().__init__(context, plans.SHAPES[shape](parameters, context.seed))
        self._is_chain = shape in ("chain", "residual")

    def check(self, checker: Checker) -> list[Claim]:
        scheduled = self.schedule(self.graph())
        graphs.judge(checker, self.plan, scheduled, self.context.seed)
        peak = graphs.peak_gathered_bytes(self.plan, scheduled)
        sizes = [parameter.bytes for parameter in self.plan.parameters]
        seen = f"a peak of {peak} bytes, with {sum(sizes)} in all and {max(sizes)} in the largest"
        claims = [Claim.of("the schedule holds less than all the parameters at once", peak < sum(sizes), seen)]
        if self._is_chain:
            claims.append(Claim.of("a chain holds one parameter at a time", peak == max(sizes), seen))
        return claims


#: Adds a branch to a plan, and returns the parameter that the contest is about.
Branch = Callable[[Plan], int]


def _together(*rows: int, milliseconds: float = 1.0) -> Branch:
    """One use of all these parameters."""

    def branch(plan: Plan) -> int:
        parameters = [plan.parameter(count) for count in rows]
        plan.use(*parameters, milliseconds=milliseconds)
        return parameters[0]

    return branch


def _behind_another_gather(plan: Plan) -> int:
    """Two gathers lead to its use, as they do for a pair. But once it is gathered, its release needs no other."""
    first = plan.parameter(32)
    second = plan.parameter(32, after=plan.use(first))
    plan.use(first, inputs=(plan.use(second, milliseconds=_SLOW),))
    return second


def _shared_with_a_pair(plan: Plan) -> int:
    """Its last use needs no other parameter, but it stays gathered until an earlier use has had one."""
    shared = plan.parameter(4)
    plan.use(shared, plan.parameter(4))
    plan.use(shared)
    return shared


#: The rule, the branch that it puts first, and the other. Every lesser rule favours the other.
_CONTESTS: dict[str, tuple[str, Branch, Branch]] = {
    "releasable-first": (
        "a parameter that can be released without a further gather goes first",
        _together(32, milliseconds=_SLOW),
        _together(4, 4),
    ),
    "releasable-first-at-equal-depth": (
        "of parameters behind equally many gathers, one that can be released without a further gather goes first",
        _behind_another_gather,
        _together(4, 4),
    ),
    "fewer-gathers-first": (
        "of parameters whose last use needs no other, the one with fewer gathers before its release goes first",
        _together(32, milliseconds=_SLOW),
        _shared_with_a_pair,
    ),
    "smaller-first": (
        "of parameters that can be released without a further gather, the smaller goes first",
        _together(4, milliseconds=_SLOW),
        _together(32),
    ),
    "fallback-less-to-come-first": (
        "where every release needs a further gather, the one that needs the fewest further bytes goes first",
        _together(8, 8, 8, milliseconds=_SLOW),
        _together(4, 32, 32),
    ),
    "fallback-smaller-first": (
        "where every release needs a further gather, and equally many further bytes, the smaller goes first",
        _together(16, 4, milliseconds=_SLOW),
        _together(32, 4),
    ),
}


class Contest(SchedulerWork):
    """Two independent branches. Each is put first in turn, so that neither graph order nor names can decide."""

    def __init__(self, context: Context, rule: str) -> None:
        self._rule, self._winner, self._loser = _CONTESTS[rule]
        super().__init__(context, self._entered(winner_first=True)[0])

    def check(self, checker: Checker) -> list[Claim]:
        for winner_first in (True, False):
            plan, winner, losers = self._entered(winner_first)
            scheduled = self.schedule(graphs.build(plan))
            graphs.judge(checker, plan, scheduled, self.context.seed)
            position = graphs.positions(scheduled)
            releases = {graphs.release_name(winner, use) for use in plan.users()[winner]}
            rivals = {graphs.gather_name(loser) for loser in losers}
            order = [name for name in position if name in releases | rivals]
            if set(order[: len(releases)]) != releases:
                message = f"the scheduler broke the rule that {self._rule}: {', then '.join(order)}"
                checker.fault("rule-broken", message, "path", expected=self._rule)
        return []

    def _entered(self, winner_first: bool) -> tuple[Plan, int, range]:
        """The plan, the winning parameter, and all those of the losing branch."""
        plan = Plan()
        winner = self._winner(plan) if winner_first else None
        start = len(plan.parameters)
        self._loser(plan)
        losers = range(start, len(plan.parameters))
        return plan, self._winner(plan) if winner is None else winner, losers
