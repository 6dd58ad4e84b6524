"""The manual's links lead somewhere, and its page of options is the commands' own help."""

import re
import sys

import pytest

from commands import CHECKOUT, run

PAGES = sorted([*CHECKOUT.glob("*.md"), *(CHECKOUT / "docs").rglob("*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (path, anchor)


def test_the_page_of_options_has_every_command_and_option():
    done = run([sys.executable, "-c", "from trials import manual; print(manual.page())"], cwd=CHECKOUT)
    names = re.compile(r"^## \w+|^  --?[a-z-]+", re.MULTILINE)
    assert names.findall(done.stdout) == names.findall((CHECKOUT / "docs/options.md").read_text()), "run `make options`"
