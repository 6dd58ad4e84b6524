"""Makes asv's site work without a network."""

import re
import shutil
from pathlib import Path
from typing import Any

from asv.publishing import OutputPublisher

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


class Offline(OutputPublisher):
    name = "offline"
    button_label = None
    description = "Local copies of the scripts that the pages load"
    order = 10

    @classmethod
    def publish(cls, conf: Any, repo: Any, *_: Any) -> None:
        html = Path(conf.html_dir)
        shutil.copytree(_VENDOR, html / "vendor", dirs_exist_ok=True, copy_function=shutil.copyfile)
        for page in html.glob("*.html"):
            page.write_text(_REMOTE.sub(_local, page.read_text(encoding="utf-8")), encoding="utf-8")
        if repo.is_release_history:  # whose hashes mean nothing to GitHub
            conf.show_commit_url = "#/?commit="


def _local(match: re.Match[str]) -> str:
    return f'{match[1]}="vendor/{_COPIES[match[2]]}"' if match[2] in _COPIES else match[0]
