"""`dsparity check`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dsparity.cli import options
from dsparity.cli.drafts import Drafts
from dsparity.cli.run import Spec
from dsparity.report import progress
from dsparity.schemas.errors import UsageError
from dsparity.versions import specs

if TYPE_CHECKING:
    from dsparity.analysis.checking import Checking

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CONFIG] [-- ARGS]",
        help="DeepSpeed's JSON or Hjson, or Accelerate's YAML. ARGS are those of --script.",
    ),
]
Script = Annotated[Path | None, typer.Option("--script", metavar="FILE", help="Check your own training script.")]
Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="NAME|DIR|FILE.py:FUNCTION",
        help="A Hugging Face architecture, or a function that returns a model and its batches. Default: a small Llama.",
    ),
]
Against = Annotated[
    str | None,
    typer.Option("--against", metavar="SPEC", help="Also compare with this version, and resume a checkpoint across."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a dotted key of the config; null removes it. Repeatable."),
]
Loop = Annotated[
    str | None,
    typer.Option("--loop", metavar="engine|accelerate|trainer", help="Default: the one that the config suits."),
]
FullSize = Annotated[bool, typer.Option("--full-size", help="Do not shrink a Hugging Face architecture.")]
AllowWrites = Annotated[bool, typer.Option("--allow-writes", help="Let --script change your real files.")]
Trust = Annotated[bool, typer.Option("--trust-remote-code", help="Run the code that comes with a Hugging Face model.")]


def check(
    words: Words = None,
    script: Script = None,
    model: Model = None,
    deepspeed: Spec = None,
    against: Against = None,
    repo: options.Repo = None,
    overrides: Overrides = None,
    loop: Loop = None,
    arguments: options.Arguments = None,
    full_size: FullSize = False,
    trust_remote_code: Trust = False,
    allow_writes: AllowWrites = False,
    device: options.Device = None,
    ranks: options.Ranks = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = None,
    json_file: options.Json = None,
) -> None:
    """Judge and measure your own config, model or script."""
    from dsparity.report import check as report

    options.require_one_node("check", "keep the check in dsparity.toml, and use `dsparity run`")
    if repo and deepspeed is None and against is None:
        raise UsageError("--repo needs a ref to look up: give --deepspeed or --against")
    settings = options.settings(device, ranks, seed, timeout)
    options.require_writable(json_file)
    wanted = asked_for(
        words, script, model, overrides, loop, arguments, full_size, trust_remote_code, allow_writes, json_file
    )
    head = specs.resolve(deepspeed, None if deepspeed is None else options.repository(repo), progress.each)
    base = None if against is None else specs.resolve(against, options.repository(repo), progress.each)
    wanted.keep = Drafts(json_file).write
    with progress.Bar(2 if base and script is None else 1) as bar:
        outcome = wanted.run(settings, head, base, bar)
    options.write_json(json_file, outcome)
    report.show(outcome)
    raise typer.Exit(outcome.exit_code)


def asked_for(
    words: list[str] | None,
    script: Path | None,
    model: str | None,
    overrides: list[str] | None,
    loop: str | None,
    arguments: Path | None,
    full_size: bool,
    trust_remote_code: bool,
    allow_writes: bool,
    json_file: Path | None,
) -> "Checking":
    """The config or the script that these options of a command name."""
    from dsparity.analysis.checking import Check
    from dsparity.analysis.script_checking import ScriptCheck
    from dsparity.configs import models  # the other commands do without the readers of configs

    # The parser drops the `--`, so what follows it is counted on the command line itself.
    words, ending = words or [], len(sys.argv) - sys.argv.index("--") - 1 if script and "--" in sys.argv else 0
    files = list(map(Path, words[: len(words) - ending]))
    if len(files) > 1 or not (files or script):
        raise UsageError("give one CONFIG, or --script FILE -- ARGS")
    for file in filter(None, (*files, script, arguments)):
        if json_file and json_file.exists() and file.exists() and json_file.samefile(file):
            raise UsageError(f"--json would overwrite {'the config, ' if file in files else ''}{file}")
    if script is None and allow_writes:
        raise UsageError("--allow-writes is for --script")
    if script is None:
        choice = models.choose(model, full_size, trust_remote_code)
        return Check(files[0], dict(map(_override, overrides or ())), choice, loop, arguments)
    if model or overrides or loop or arguments or full_size or trust_remote_code:
        raise UsageError("a script brings its own model, loop and settings: give it only its arguments, after --")
    return ScriptCheck(script, words[len(files) :], *files, allow_writes=allow_writes)


def _override(text: str) -> tuple[str, Any]:
    from dsparity.configs.reading import scalar

    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UsageError(f"--set is {text!r}: write KEY=VALUE, such as zero_optimization.stage=2")
    return key, scalar(value)


COMMANDS = {"check": check}
