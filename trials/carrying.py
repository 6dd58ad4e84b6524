"""Whether reusing results loses a finding on consecutive real commits, and what it saves: python -m trials.carrying"""

import itertools
import statistics
from collections import Counter
from typing import Annotated

import typer

from dsparity.analysis.changes import compare_records
from dsparity.analysis.reuse import Reuse, Version, is_followed
from dsparity.runner.launcher import Launcher, Target, open_launcher, open_target
from dsparity.runner.plan import build_wait
from dsparity.schemas.record import Record
from dsparity.schemas.settings import Settings
from dsparity.selection import select
from dsparity.versions import specs
from trials import reach
from trials.exam import bugs


def _exact(record: Record) -> tuple[object, ...]:
    return record.status, record.reason, record.metrics.max_diffs, record.metrics.traffic, record.metrics.state_bytes


def _tried(reuse: Reuse, base: Target, head: Target) -> Counter[str]:
    """Each scenario of the quick suite that needs no build, and that would be reused, is run all the same."""
    counts = Counter[str]()
    for scenario in (
        one for one in select("quick") if not (one.cuda_only or one.gpu_branches) and not any(build_wait(one))
    ):
        if not reuse.base.traces.get(scenario, timed=False):
            reuse.base.measure(scenario, base, lambda _: None, timed=False)
        if both := reuse.records(scenario, timed=False):
            was, reused = both
            ran = reuse.head.measure(scenario, head, lambda _: None, timed=False)
            lost = [one.reason for one in compare_records(was, ran) if one.direction != "standing"]
            counts.update({"reused": 1, "findings lost": len(lost), "figures differ": _exact(reused) != _exact(ran)})
            for reason in lost:
                print(f"    lost in {scenario.id}: {reason}")
    return counts


def _exam(launcher: Launcher) -> None:
    """A planted fault is switched on by a data file, so only the shipped bugs could be passed over."""
    pairs, whole = {(bug.good, bug.bad) for bug in bugs.SHIPPED}, 0
    for pair in pairs:
        good, bad = (specs.resolve(version, None) for version in pair)
        target = Target(launcher=launcher, tree=bad, parent=launcher.parent)
        whole += bool(Reuse(Version(good, launcher), Version(bad, launcher), target).obstacle)
    print(f"the exam: everything runs for {whole} of its {len(pairs)} pairs of releases")


def main(
    repo: str | None = None,
    last: str = "HEAD",
    count: Annotated[int, typer.Option(help="How many commits, ending with the last.")] = 50,
) -> None:
    repository = specs.open_repository(repo or specs.UPSTREAM)
    commits = repository.lines("rev-list", "--first-parent", "--reverse", f"--max-count={count + 1}", last, "--")
    shares, counts = [], Counter[str]()
    with open_launcher(Settings(device="cpu")) as launcher:
        with open_target(launcher, specs.resolve(None, None)) as target:
            suite = reach.of_suite(target, lambda one: one.suite != "full" and reach.is_fast(one))
            pinned = Version(target.tree, launcher)
        paths = [pinned.entered(one.lines) if is_followed(one.scenario, timed=False) else None for one in suite]
        whole = sum(one.seconds for one in suite)
        versions = (Version(specs.tree_at(repository, commit), launcher) for commit in commits)
        for commit, (old, new) in zip(commits[1:], itertools.pairwise(versions), strict=True):
            reuse = Reuse(old, new, Target(launcher=launcher, tree=new.tree, parent=launcher.parent))
            reached = (one for one, path in zip(suite, paths, strict=True) if reuse.reaches(path))
            shares.append(1.0 if reuse.obstacle else sum(one.seconds for one in reached) / whole)
            print(f"{commit[:8]} {shares[-1]:4.0%} {reuse.obstacle or ''}", flush=True)
            if not reuse.obstacle and old.sources != new.sources:
                with open_target(launcher, old.tree) as base, open_target(launcher, new.tree) as head:
                    counts.update(_tried(reuse, base, head))
        _exam(launcher)
    median, mean = statistics.median(shares), statistics.mean(shares)
    print(f"share of the standard suite to run: median {median:.0%}, mean {mean:.0%}")
    print(f"{sum(share <= 0.1 for share in shares)} of {len(shares)} commits run a tenth or less;", dict(counts))
    raise typer.Exit(bool(counts["findings lost"]))


if __name__ == "__main__":
    typer.run(main)
