"""A file that is too large or too deep is refused by name, and before it is parsed where parsing is the danger."""

import resource
import subprocess
import sys

import pytest

from dsparity.analysis import acknowledgements
from dsparity.configs import models, project, reading
from dsparity.schemas.errors import UsageError
from dsparity.storage.results import RecordFolder


def test_a_key_of_25_000_parts_is_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "dsparity.toml").write_text("a" + ".a" * 25_000 + " = 1\n")
    done = subprocess.run(
        [sys.executable, "-m", "dsparity", "list"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)),
    )
    assert done.returncode == 2
    assert done.stderr.endswith("dsparity.toml: line 1: a key is nested deeper than 50 levels\n")


@pytest.mark.parametrize("read", [project.scenarios, acknowledgements.read])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[" + " . ".join(['"a.\\""', "'b'", "c"] * 5000) + "]", "deeper than 50"),
        ("a = {" + "b." * 20_000 + "b = 1}", "deeper than 50"),
        ("a = " + "[" * 60 + "]" * 60, "deeper than 50"),
        ("a = " + "[" * 9000, "deeper than 50"),
        ("a = " + "9" * 9000, "is not TOML"),
        ("#" * 250_001, "larger than 250 kB"),
    ],
    ids=["table", "inline", "arrays", "unclosed", "number", "size"],
)
def test_toml(tmp_path, read, text, words):
    (tmp_path / "file").write_text(text)
    with pytest.raises(UsageError, match=f"file.* {words}"):
        read(tmp_path / "file")


def test_a_key_at_the_limit_is_read(tmp_path):
    (tmp_path / "file").write_text(".".join("a" * 50) + " = 1")
    assert str(reading.read_toml(tmp_path / "file")).count("a") == 50


def test_a_models_config(tmp_path):
    (tmp_path / "config.json").write_text('{"a": ' * 300 + "1" + "}" * 300)
    with pytest.raises(UsageError, match="deeper than 50"):
        models.locate(models.Choice(model=str(tmp_path)))


@pytest.mark.parametrize("text", ["[" * 100_000, " " * 16_000_001], ids=["deep", "large"])
def test_such_a_record_counts_as_damaged(tmp_path, text):
    folder = RecordFolder(folder=tmp_path)
    folder.path("zero/any").write_text(text)
    assert folder.get("zero/any") is None
