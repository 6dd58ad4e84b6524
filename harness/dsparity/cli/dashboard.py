"""`dsparity publish` and `dsparity serve`."""

import functools
import shlex
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated

import typer

from dsparity.cli import options
from dsparity.report import progress, terminal
from dsparity.schemas.errors import UsageError
from dsparity.storage import results as store
from dsparity.versions import releases, specs
from dsparity.versions.git import Repository

Port = Annotated[int, typer.Option("--port", min=0, max=65535, help="0 takes any free port.")]
Merge = Annotated[
    list[Path] | None,
    typer.Option("--merge", metavar="DIR", help="First copy in the results of another --out. Repeatable."),
]
Host = Annotated[str, typer.Option("--host", help="The address to listen on.")]


def publish(out: options.Out = options.DEFAULT_OUT, repo: options.Repo = None, merge: Merge = None) -> None:
    """Write the dashboard from stored results."""
    from dsparity.asv_plugin import merging

    for other in merge or ():
        merging.merge(other / "results", out / "results")
    if repo is None:
        record = store.newest_record(out / "results")
        if record is None:
            raise UsageError(f"{out / 'results'} holds no results: run `dsparity track` first, or give --out")
        repo = record.provenance.deepspeed.repo or releases.NAME
    write(specs.open_repository(repo, progress.each, update=False), out)


def write(repository: Repository, out: Path) -> None:
    from dsparity.asv_plugin import publishing

    for note in publishing.publish(repository, out):
        terminal.tell(note)
    terminal.say(f"\nDashboard: {where(out)}")


def where(out: Path) -> str:
    command = ["dsparity", "serve", *(["--out", str(out)] if out != options.DEFAULT_OUT else [])]
    return f"{out / 'html'} (view it with `{shlex.join(command)}`)"


def serve(out: options.Out = options.DEFAULT_OUT, port: Port = 8080, host: Host = "127.0.0.1") -> None:
    """Serve the dashboard, to this machine only unless --host says otherwise."""
    html = out / "html"
    if not (html / "index.html").is_file():
        raise UsageError(f"{html} holds no dashboard: run `dsparity track` or `dsparity publish` first, or give --out")
    try:
        server = ThreadingHTTPServer((host, port), functools.partial(_QuietHandler, directory=str(html)))
    except OSError as error:
        raise UsageError(f"cannot listen on {host}:{port} ({error.strerror}): try another --port") from error
    with server:
        print(f"Serving {html} at http://{host}:{server.server_port}/ (Ctrl-C stops it)", flush=True)
        server.serve_forever()


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


COMMANDS = {"publish": publish, "serve": serve}
