"""A source file as statements, each known by its first line."""

import ast
import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass

from dsparity.versions import syntax

AT_IMPORT = "<module>"


@dataclass(frozen=True)
class Statement:
    #: Of a compound statement, those of its head alone.
    lines: range
    #: The qualified name of the function that it is in.
    function: str
    node: ast.stmt

    @property
    def first(self) -> int:
        return self.lines.start

    @property
    def head(self) -> ast.stmt:
        """Without the statements inside it."""
        node = copy.copy(self.node)
        vars(node).update({block: [] for block in ("body", "orelse", "finalbody", "cases", "handlers")})
        return node

    @property
    def words(self) -> str:
        return " ".join(re.findall(r"\w+", ast.unparse(self.head)))


def of_source(source: bytes) -> list[Statement]:
    """In the file's order, without docstrings. A file that does not parse has none."""
    try:
        return of_module(syntax.parse(source))
    except (SyntaxError, ValueError):
        return []


def of_module(module: ast.Module) -> list[Statement]:
    return sorted(_inside(module, "", AT_IMPORT), key=lambda statement: statement.first)


def _inside(parent: ast.AST, prefix: str, function: str) -> Iterator[Statement]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt) and not is_inert(node):
            body = getattr(node, "body", None)
            first = min([node.lineno, *(one.lineno for one in getattr(node, "decorator_list", ()))])
            last = max(body[0].lineno - 1, node.lineno) if body else node.end_lineno or node.lineno
            yield Statement(range(first, last + 1), function, node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _inside(node, f"{prefix}{node.name}.", prefix + node.name)
        elif isinstance(node, ast.ClassDef):
            yield from _inside(node, f"{prefix}{node.name}.", function)
        elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from _inside(node, prefix, function)


def is_inert(node: ast.stmt) -> bool:
    """Python runs nothing for these."""
    constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return constant or isinstance(node, ast.Global | ast.Nonlocal)
