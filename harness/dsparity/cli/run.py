"""`dsparity run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from dsparity import selection
from dsparity.cli import options
from dsparity.cli.drafts import Drafts
from dsparity.processes.cluster import Cluster, under_torchrun
from dsparity.report import lines, progress, terminal
from dsparity.runner import nodes, profiling, scheduling
from dsparity.runner.blame import Stopped
from dsparity.runner.explain import explain
from dsparity.runner.launcher import Target, open_launcher, open_target
from dsparity.runner.measure import lines_of_import, measure
from dsparity.runner.plan import soonest_first
from dsparity.schemas.lines import Lines, add
from dsparity.schemas.record import Record, RunDocument
from dsparity.schemas.scenario import Scenario
from dsparity.storage.files import write_whole
from dsparity.verdicts.silence import why_no_verdict
from dsparity.versions import specs

Spec = Annotated[
    str | None,
    typer.Option(
        "--deepspeed",
        metavar="SPEC",
        help="A release, a directory, or a git ref of --repo. Default: the installed one.",
    ),
]
Explain = Annotated[
    bool, typer.Option("--explain", help="Find the settings that a failure needs, by leaving each out in turn.")
]
Untimed = Annotated[bool, typer.Option("--untimed", help="Verdict, traffic and memory only, which is quicker.")]
Coverage = Annotated[
    bool, typer.Option("--coverage", help="Also write coverage.py's report of DeepSpeed's lines to htmlcov/.")
]
Trace = Annotated[
    Path | None,
    typer.Option("--trace", metavar="DIR", help="Also keep each rank's trace of a step there, for Perfetto."),
]
_COVERAGE = Path("htmlcov")


def run(
    deepspeed: Spec = None,
    repo: options.Repo = None,
    suite: options.Suite = None,
    globs: options.Globs = None,
    device: options.Device = None,
    ranks: options.Ranks = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = None,
    json_file: options.Json = None,
    junit_file: options.Junit = None,
    explaining: Explain = False,
    untimed: Untimed = False,
    jobs: options.Jobs = None,
    coverage: Coverage = False,
    trace: Trace = None,
) -> None:
    """Judge and measure one version of DeepSpeed."""
    scenarios, of_tests = selection.split(suite, globs or ())
    settings = options.settings(device, ranks, seed, timeout, jobs)
    if deepspeed is not None:  # the variable alone does not displace the installed DeepSpeed
        repo = options.repository(repo)
    for option, given in (("--explain", explaining), ("--coverage", coverage), ("--trace", trace)):
        if given:
            options.require_one_node(option)
    cluster = Cluster() if under_torchrun() else None
    if cluster and cluster.rank > 0:
        with open_launcher(settings) as launcher, open_target(launcher, specs.resolve(deepspeed, repo)) as target:
            nodes.agree(cluster, target)
            status = nodes.follow(cluster, target)
        raise typer.Exit(status)
    options.require_own_files(json_file, junit_file)
    options.require_writable(_COVERAGE / "index.html" if coverage else None)
    options.require_writable(trace and trace / "trace.json")
    measured: dict[str, Record] = {}
    ran: Lines | None = {} if coverage else None
    finished = interrupted = False
    drafts = Drafts(json_file)

    def document() -> RunDocument:
        records = tuple(measured[scenario.id] for scenario in scenarios if scenario.id in measured)
        return RunDocument(scenarios=records, unmeasured=tuple(one.id for one in scenarios if one.id not in measured))

    try:
        tree = specs.resolve(deepspeed, repo, progress.each)
        scenarios += selection.tests_of(tree, of_tests)
        with progress.Bar(len(scenarios)) as bar:
            bar.begin("importing torch and DeepSpeed")
            with open_launcher(settings) as launcher, open_target(launcher, tree) as target:
                if cluster:
                    nodes.agree(cluster, target)

                def one(scenario: Scenario) -> Record:
                    bar.begin(scenario.id)
                    record = measure(
                        scenario, target, bar.note, cluster, timed=not untimed, counted=not untimed, lines=ran
                    )
                    if trace and record.metrics.host_bytes:
                        record = _traced(scenario, record, target, trace)
                    if record.status == "fail":
                        bar.tell(f"{record.id} fails: {record.reason}")
                    if explaining and record.status == "fail":
                        measured[record.id] = record  # explaining is long, and may be interrupted
                        drafts.write(document())
                        return record.replace(explanation=explain(scenario, record, target, bar.note))
                    return record

                for record in scheduling.side_by_side(one, soonest_first(scenarios), scheduling.job_count(launcher)):
                    measured[record.id] = record
                    drafts.offer(document)
                    bar.advance(f"{record.id} {record.status}")
                if ran is not None:
                    add(ran, lines_of_import(target.launcher, target.tree))
        if ran:
            share = lines.write(ran, tree.package, _COVERAGE)
            terminal.tell(f"{share:.0f}% of the imported modules' lines ran: see {_COVERAGE / 'index.html'}")
        finished = True
    except (KeyboardInterrupt, SystemExit):
        interrupted = True
        raise
    finally:  # a run that is cut short keeps what it has measured, and names the rest
        if measured or interrupted:
            _report(document(), json_file, junit_file)
        status = exit_code(document().scenarios) if finished else 2
        if cluster:
            cluster.dismiss(status)
    raise typer.Exit(status)


def _traced(scenario: Scenario, record: Record, target: Target, folder: Path) -> Record:
    try:
        profiling.keep_traces(scenario, target, folder)
    except Stopped as stop:
        return record.replace(notes=(*record.notes, f"no trace was kept: {stop.reason}"))
    return record


def _report(document: RunDocument, json_file: Path | None, junit_file: Path | None) -> None:
    options.write_json(json_file, document)
    if junit_file:
        from dsparity.report import junit  # slow to import

        write_whole(junit_file, junit.of_run(document))
    terminal.show_records(document.scenarios, document.unmeasured)


def exit_code(records: Sequence[Record], earlier: Sequence[Record] = (), *, findings_count: bool = True) -> int:
    """`earlier` are of the older commits of a range."""
    if reason := why_no_verdict(records, earlier):
        terminal.tell(reason)
        return 2
    statuses = {record.status for record in (*records, *earlier)}
    return 2 if "error" in statuses else int(findings_count and "fail" in statuses)


COMMANDS = {"run": run}
