"""`make waits`. Each outcome is kept as it comes, so a run that was stopped goes on where it was."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from dsparity.analysis.changes import compare_records
from dsparity.runner import races
from dsparity.runner.launcher import Target, open_launcher, open_target
from dsparity.runner.measure import measure
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.schemas.settings import Settings
from dsparity.selection import catalogue, select
from dsparity.storage.files import write_whole
from trials.waits.sites import Switchable

_SCENARIOS = ("streams/*", "compile/deepcompile-stage[123]-fp32-mlp*")
#: A rank of these scenarios makes no more.
_STREAMS = 8


class Trial:
    def __init__(self, copy: Switchable, target: Target, out: Path) -> None:
        self._copy, self._target, self._out = copy, target, out
        self._sound: dict[str, tuple[Record, set[str]]] = {}

    def survey(self, scenario: Scenario) -> None:
        def run() -> Any:
            self._copy.drop("")
            return self._judged(scenario).model_dump(mode="json"), sorted(self._copy.reached())

        record, sites = self._kept(scenario.id, run)
        self._sound[scenario.id] = Record.model_validate(record), set(sites)

    def outcome(self, site: str, most: int) -> dict[str, Any]:
        return self._kept(site, lambda: self._try(site, most))

    def _try(self, site: str, most: int) -> dict[str, Any]:
        """One that no scenario catches is run with each stream held back in turn, which needs no check."""
        chosen = self._most_unlike([name for name, (_, sites) in self._sound.items() if site in sites], most)
        self._copy.drop(site)
        for scenario in chosen:
            changes = compare_records(self._sound[scenario.id][0], self._judged(scenario))
            if worse := [one for one in changes if one.direction == "worse"]:
                return {"outcome": "caught", "scenario": scenario.id, "reason": worse[0].reason}
        for scenario in chosen[:1] if chosen and not chosen[0].workload.compiles else ():
            usual = races.ending(scenario, self._target)
            for stream in range(_STREAMS):
                if harm := races.difference(usual, races.ending(scenario, self._target, stream)):
                    return {"outcome": "missed", "scenario": scenario.id, "reason": f"stream {stream}: {harm}"}
        return {"outcome": "no effect" if chosen else "not reached", "tried": [one.id for one in chosen]}

    def _most_unlike(self, names: list[str], most: int) -> list[Scenario]:
        """Those that reach few other waits, which could hide it, and differ most from the ones before."""
        chosen: list[str] = []
        left = [name for name in names if self._sound[name][0].status == "pass"]

        def distance(name: str) -> tuple[bool, float]:
            own = self._sound[name][1]
            apart = min((len(own ^ self._sound[one][1]) for one in chosen), default=0)
            return not catalogue()[name].workload.compiles, apart + ("-stream" in name) - len(own) / 100

        while left and len(chosen) < (1 if chosen and catalogue()[chosen[0]].workload.compiles else most):
            chosen.append(max(left, key=distance))
            left = [name for name in left if name != chosen[-1] and not catalogue()[name].workload.compiles]
        return [catalogue()[name] for name in chosen]

    def _judged(self, scenario: Scenario) -> Record:
        return measure(scenario, self._target, timed=False, metered=False, controlled=False)

    def _kept(self, name: str, find: Callable[[], Any]) -> Any:
        if not (file := self._out / f"{name.replace('/', '.')}.json").exists():
            write_whole(file, json.dumps(find()))
        return json.loads(file.read_bytes())


def main(
    scenarios: Annotated[list[str] | None, typer.Option("-k", help="In place of the usual scenarios.")] = None,
    files: Annotated[str, typer.Option(help="Only the waits in files whose path starts so.")] = "",
    most: Annotated[int, typer.Option(help="Try so many scenarios for a wait.")] = 6,
    out: Path = Path("dsparity-out/waits"),
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    copy, outcomes = Switchable(out.absolute()), Counter[str]()
    with open_launcher(Settings(device="emulated")) as launcher, open_target(launcher, copy.tree) as target:
        trial = Trial(copy, target, out)
        for scenario in select("full", scenarios or _SCENARIOS):
            trial.survey(scenario)
        for site, call in ((site, call) for site, call in copy.sites.items() if site.startswith(files)):
            found = trial.outcome(site, most)
            outcomes[found["outcome"]] += 1
            print(f"{found['outcome']}: {site} {call}\n    {found.get('reason', found.get('tried'))}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))


if __name__ == "__main__":
    typer.run(main)
