"""What asv's site gains: local copies of its scripts, and the overview as its front page."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from asv.publishing import OutputPublisher
from asv.results import get_filename, iter_results

from dsparity.analysis.lineage import web_site
from dsparity.asv_plugin.refusals import as_asv_errors
from dsparity.asv_plugin.repository import ChosenRepository
from dsparity.report.dashboard import site
from dsparity.report.dashboard.timeline import Stored, timelines
from dsparity.storage.results import RecordFolder, stored_ids

_VENDOR = Path(__file__).with_name("vendor")

#: The name of each file that asv loads from a CDN, and our copy of it.
_COPIES = {
    "jquery-3.3.1.min.js": "jquery/jquery.min.js",
    "jquery.flot.min.js": "flot/jquery.flot.js",
    "jquery.flot.time.min.js": "flot/jquery.flot.time.js",
    "jquery.flot.selection.min.js": "flot/jquery.flot.selection.js",
    "jquery.flot.categories.min.js": "flot/jquery.flot.categories.js",
    "jquery.flot.orderBars.js": "flot-orderbars/jquery.flot.orderBars.js",
    "stupidtable.min.js": "stupidtable/stupidtable.min.js",
    "md5.min.js": "blueimp-md5/md5.min.js",
    "bootstrap.min.js": "bootstrap/bootstrap.min.js",
    "bootstrap.min.css": "bootstrap/bootstrap.min.css",
}
_REMOTE = re.compile(r'(src|href)="https://[^"]+/([^"/]+)"\s+integrity="[^"]+"\s+crossorigin="anonymous"')
#: asv adds its default sort to the history as a page opens, so that Back would only open the page again.
_PUSH = re.compile(r"window\.location\.hash = (.*);")
_FIRST_TAB = '<li id="nav-li-" '


class Offline(OutputPublisher):
    name = "offline"
    button_label = None
    description = "Local copies of the scripts that the pages load"
    order = 10

    @classmethod
    def publish(cls, conf: Any, *_: Any) -> None:
        html = Path(conf.html_dir)
        shutil.copytree(_VENDOR, html / "vendor", dirs_exist_ok=True, copy_function=shutil.copyfile)
        for page in html.glob("*.html"):
            page.write_text(_REMOTE.sub(_local, page.read_text(encoding="utf-8")), encoding="utf-8")


class Overview(OutputPublisher):
    name = "overview"
    button_label = None
    description = "What holds, what broke, and when"
    order = 2  # before the regressions' feed, which links to commits

    @classmethod
    def publish(cls, conf: Any, repo: ChosenRepository, benchmarks: Any, graphs: Any, revisions: Any) -> None:
        html, results = Path(conf.html_dir), Path(conf.results_dir).absolute()
        page = (html / "index.html").read_text(encoding="utf-8")
        page = page.replace(_FIRST_TAB, f'<li><a id="to-overview" href="./">Overview</a></li>\n{_FIRST_TAB}', 1)
        page = page.replace("</head>", '<script type="module" src="overview/from-asv.js"></script>\n</head>', 1)
        for script in (html / "regressions.js", html / "summarylist.js"):
            text = _PUSH.sub(r"window.location.replace(\1);", script.read_text(encoding="utf-8"))
            script.write_text(text, encoding="utf-8")
        (html / "asv.html").write_text(page, encoding="utf-8")

        for listing in html.glob("graphs/**/summary.json"):  # asv lists every measure, whether it was taken or not
            rows = [row for row in json.loads(listing.read_bytes()) if row["last_value"] is not None]
            listing.write_text(json.dumps(rows))

        home = web_site(repo.source)
        on_the_web = home and not repo.is_release_history  # whose hashes mean nothing to GitHub
        conf.show_commit_url = f"{home}/commit/" if on_the_web else "./#overview?commit="

        drawn = {revision for _, graph in graphs for revision in graph.data_points}
        commits = {commit for commit, revision in revisions.items() if revision in drawn}
        branches = [repo.get_branch_name(branch) for branch in conf.branches]
        project = {"home": home, "releases": repo.is_release_history, "benchmarks": _by_family(benchmarks)}
        with as_asv_errors():
            lines = timelines(repo.source, branches, _stored(results, commits))
            site.write(html, lines, sorted(stored_ids(results)), project, results.parent)


def _stored(results: Path, commits: set[str]) -> list[Stored]:
    series: dict[str, Stored] = {}
    for result in iter_results(str(results)):
        if result.commit_hash in commits:
            machine = result.params["machine"]
            name = f"{machine}/{result.env_name}"
            folder = (results / get_filename(machine, result.commit_hash, result.env_name)).with_suffix(".records")
            record_folders = series.setdefault(name, Stored(name, result.params, {})).record_folders
            record_folders[result.commit_hash] = RecordFolder(folder=folder)
    return [series[name] for name in sorted(series)]


def _by_family(benchmarks: Any) -> dict[str, list[str]]:
    families: dict[str, list[str]] = {}
    for name, benchmark in sorted(benchmarks.items()):
        for family in {value.strip("'").partition("/")[0] for values in benchmark["params"] for value in values}:
            families.setdefault(family, []).append(name)
    return families


def _local(match: re.Match[str]) -> str:
    return f'{match[1]}="vendor/{_COPIES[match[2]]}"' if match[2] in _COPIES else match[0]
