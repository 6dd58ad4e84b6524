"""`dsparity doctor`."""

from collections.abc import Sequence

import typer
from rich.text import Text

from dsparity.cli import options
from dsparity.cli.run import Spec
from dsparity.doctor.checkup import Check, Forecast
from dsparity.doctor.examination import examine
from dsparity.report import progress, terminal
from dsparity.selection import select
from dsparity.versions import specs

_STYLES = {"ok": "green", "warn": "yellow", "error": "bold red"}
_IDS_SHOWN = 3


def doctor(
    deepspeed: Spec = None,
    repo: options.Repo = None,
    suite: options.Suite = None,
    globs: options.Globs = None,
    device: options.Device = None,
    ranks: options.Ranks = None,
    timeout: options.Timeout = None,
    json_file: options.Json = None,
) -> None:
    """Say what will run here, what will be skipped, and how to fix each.

    It forecasts the full suite unless a selection is given, and exits with 2 if a run cannot work.
    """
    scenarios = select(suite or "full", globs or ())
    settings = options.settings(device, ranks, 0, timeout)
    options.require_writable(json_file)
    tree = specs.resolve(deepspeed, repo, progress.each)
    with progress.Bar(1) as bar:
        bar.begin("importing torch and DeepSpeed")
        checkup = examine(settings, tree, scenarios)
    options.write_json(json_file, checkup)
    _show_checks(checkup.checks)
    _show_forecasts(checkup.scenarios)
    raise typer.Exit(0 if checkup.healthy else 2)


def _show_checks(checks: Sequence[Check]) -> None:
    out, width = terminal.console(), max(len(check.name) for check in checks)
    for check in checks:
        line = terminal.printable(f"  {check.name:<{width}}  {check.found}")
        out.print(Text.assemble((f"{check.status:<5}", _STYLES[check.status]), line), soft_wrap=True)
        if check.fix:
            terminal.say(f"{'':<{width + 9}}to fix: {check.fix}")


def _show_forecasts(forecasts: Sequence[Forecast]) -> None:
    if not forecasts:
        print("\nNo scenario will run until the errors are fixed.")
        return
    skipped: dict[str, list[str]] = {}
    for forecast in forecasts:
        if not forecast.runs:
            skipped.setdefault(forecast.reason or "", []).append(forecast.id)
    print(f"\n{sum(forecast.runs for forecast in forecasts)} of {len(forecasts)} scenarios will run.")
    for reason, ids in skipped.items():
        more = f" and {len(ids) - _IDS_SHOWN} more (--json has them all)" if len(ids) > _IDS_SHOWN else ""
        terminal.say(f"{len(ids)} will be skipped: {reason}\n  {', '.join(ids[:_IDS_SHOWN])}{more}")


COMMANDS = {"doctor": doctor}
