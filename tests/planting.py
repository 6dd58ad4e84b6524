"""Copies of a real DeepSpeed release with a fault planted in them."""

import shutil
import textwrap

from dsparity.catalogue.selection import catalogue
from dsparity.runner.measure import measure
from dsparity.runner.station import mount
from dsparity.subject import specs, tree

RELEASE = "0.20.3"


def copy_of_deepspeed(folder):
    """In the shape of a git checkout. Bytecode comes along, which saves compiling it again."""
    shutil.copytree(specs.resolve(RELEASE, None).root, folder, symlinks=True)
    return folder


def replace(root, path, old, new):
    file = root / "deepspeed" / path
    text = file.read_text()
    assert old in text, f"{path} no longer has {old!r}"
    file.write_text(text.replace(old, new))


def append(root, path, code):
    file = root / "deepspeed" / path
    file.write_text(f"{file.read_text()}\n\n{textwrap.dedent(code)}")


def measure_tree(station, root, *ids):
    with mount(station, tree.of_directory(root)) as rig:
        return [measure(catalogue()[name], rig) for name in ids]
