"""Checks the emulated device against a real one: the same verdicts, collectives and lines of DeepSpeed."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from dsparity.asv_plugin.orders import settings_from_environment
from dsparity.catalogue.training import of_traits
from dsparity.runner.launcher import Target, open_launcher, open_target
from dsparity.runner.measure import lines_of_import, measure
from dsparity.schemas.lines import Lines, add
from dsparity.schemas.record import Record
from dsparity.schemas.scenario import Scenario
from dsparity.selection import catalogue
from dsparity.versions import specs, statements
from trials.gpu.meters import traffic_differences

_TRAITS = ("stage2 overlap tiny-buckets", "stage2 overlap cpu-optimizer accumulation", "stage3 bf16", "stage3 cpu-both")
#: Its passes make no choice from timings, as those of stage 3 do.
_DEEPCOMPILED = "compile/deepcompile-stage1-fp32-mlp"
#: What the emulation puts something of its own in place of.
_REPLACED = ("accelerator/", "ops/")


@dataclass(frozen=True)
class Seen:
    record: Record
    lines: Lines

    @classmethod
    def of(cls, scenario: Scenario, target: Target) -> "Seen":
        lines = Lines()
        return cls(measure(scenario, target, timed=False, lines=None if scenario.workload.compiles else lines), lines)


def scenarios() -> list[Scenario]:
    return [*(of_traits(traits.split()) for traits in _TRAITS), catalogue()[_DEEPCOMPILED]]


def of_verdicts(real: Record, emulated: Record) -> Iterator[str]:
    one, other = ((own.status, own.defects, {fault.signature for fault in own.faults}) for own in (real, emulated))
    if one != other or real.status in ("skip", "error"):
        yield f"verdict: {real.status} {real.reason}; emulated, {emulated.status} {emulated.reason}"


def of_collectives(real: Record, emulated: Record) -> Iterator[str]:
    return (f"collectives: {one}" for one in traffic_differences(real.metrics.traffic, emulated.metrics.traffic))


def of_lines(real: Lines, emulated: Lines, target: Target, imported: Lines) -> Iterator[str]:
    """A function that asks whether an event is done may go either way, on one GPU too."""
    for file in sorted(real.keys() | emulated.keys()):
        if file.startswith(_REPLACED) or not (path := target.tree.package / file).is_file():
            continue
        source, text = statements.of_source(path.read_bytes()), path.read_text().splitlines()
        timely = {one.function for one in source if any(".query()" in text[line - 1] for line in one.lines)}
        alone: dict[tuple[str, str], list[int]] = defaultdict(list)
        for one in (one for one in source if one.function not in {*timely, statements.AT_IMPORT}):
            here, there, early = (not ran.get(file, set()).isdisjoint(one.lines) for ran in (real, emulated, imported))
            if here != there and not early:
                alone[one.function, "on the real device" if here else "when emulated"].append(one.first)
        for (function, where), lines in alone.items():
            yield f"lines: {file}, {function}: {', '.join(map(str, lines))} ran only {where}"


def main() -> int:
    settings, tree, wrong = settings_from_environment(), specs.resolve(None, None), False
    with (
        open_launcher(settings) as launcher,
        open_target(launcher, tree) as real,
        open_launcher(settings.replace(device="emulated")) as other,
        open_target(other, tree) as emulated,
    ):
        # One imports some modules ahead that the other imports in a rank.
        imported, rehearsed = lines_of_import(launcher, tree), launcher.place().device == "cpu"
        add(imported, lines_of_import(other, tree))
        for scenario in (one for one in scenarios() if not (rehearsed and one.gpu_branches)):
            one, two = Seen.of(scenario, real), Seen.of(scenario, emulated)
            found = [*of_verdicts(one.record, two.record), *of_collectives(one.record, two.record)]
            branches = [*of_lines(one.lines, two.lines, real, imported)]
            if rehearsed:  # a CPU takes other branches, so here it is a fault to see none
                print(f"{scenario.id}: {len(branches)} functions take other branches on the CPU")
                found += [] if branches else ["lines: the CPU's were not told from the emulated GPU's"]
            else:
                found += branches
            print(f"{scenario.id}: {one.record.status}, {len(found)} differences", *found, sep="\n  ")
            wrong |= bool(found)
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
