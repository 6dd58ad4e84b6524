"""The one way to plant a fault, for the tests and the trials: a copy of a release, with a switch in it."""

import contextlib
import json
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

from dsparity.versions import specs, tree
from dsparity.versions.tree import Tree
from trials import PINNED

#: A name, or a name and its arguments.
Fault = str | tuple[str | float | None, ...]


class Copy:
    """It has the shape of a git checkout. Importing it takes seconds, so one copy serves for many faults.

    A name is either a function of `planted/`, which changes each new engine, or one that `plant` was given.
    Code that is added to the copy may ask `planted(name)`.
    """

    def __init__(self, root: Path) -> None:
        self.root = shutil.copytree(specs.resolve(PINNED, None).root, root, symlinks=True)  # with its bytecode
        self._package = root / "deepspeed"
        shutil.copytree(Path(__file__).with_name("planted"), self._package / "planted")
        first = self._package / "__init__.py"
        first.write_text(f"from . import planted\n{first.read_text()}\nplanted.install(DeepSpeedEngine)\n")
        self.turn_on()

    @property
    def tree(self) -> Tree:
        return tree.of_directory(self.root)

    def turn_on(self, *faults: Fault, stage: int | None = None) -> "Copy":
        """These and no others. With a `stage`, an engine at another stage stays sound."""
        named = ((fault,) if isinstance(fault, str) else fault for fault in faults)
        switch = {"faults": {name: arguments for name, *arguments in named}, "stage": stage}
        (self._package / "planted.json").write_text(json.dumps(switch))
        return self

    def plant(self, name: str, path: str, sound: str, broken: str) -> None:
        """While `name` is on, the expression `broken` stands for `sound` in the file."""
        self.replace(path, sound, f"({broken} if planted({name!r}) else {sound})")

    def replace(self, path: str, old: str, new: str) -> None:
        text = (self._package / path).read_text()
        assert old in text, f"{path} no longer has {old!r}"
        (self._package / path).write_text(text.replace(old, new))

    @contextlib.contextmanager
    def lacking(self, path: str, name: str) -> Iterator[None]:
        """For the length of the block, the file has no such name."""
        text = (self._package / path).read_text()
        self.replace(path, name, "_gone")
        try:
            yield
        finally:
            (self._package / path).write_text(text)

    def append(self, path: str, code: str) -> None:
        with (self._package / path).open("a") as file:
            file.write(f"\n\n{textwrap.dedent(code)}")
