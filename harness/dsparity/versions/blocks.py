"""A source file as blocks: runs of statements that are entered together. A block keeps its name from commit to commit.

So a run that entered no block that a commit changes would take the same path through that commit.
"""

import ast
import builtins
import copy
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from dsparity.versions import statements

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_INNER = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass(frozen=True)
class Block:
    #: A run that reached any of these may have entered it.
    lines: frozenset[int]
    #: Its own statements, without their inner blocks, comments and layout.
    meaning: tuple[str, ...]


def of_source(file: str, source: bytes) -> dict[str, Block]:
    """By name. A file that does not parse is one block."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return {name_of(file): Block(frozenset(range(source.count(b"\n") + 2)), (repr(source),))}
    found = dict(_blocks(file, module.body, module, _bound(module) | set(vars(builtins))))
    return found | {name_of(file): Block(frozenset(range(source.count(b"\n") + 2)), found[name_of(file)].meaning)}


def name_of(path: str) -> str:
    """That of a file is the name of its outermost block."""
    return hashlib.sha256(path.encode()).hexdigest()[:12]


def _blocks(
    path: str, body: list[ast.AST] | list[ast.stmt], owner: ast.AST, outer: set[str]
) -> Iterator[tuple[str, Block]]:
    meaning, seen = [], Counter[str]()
    if isinstance(owner, _FUNCTIONS):
        # Even from a branch that is not taken, these change all of a function: a yield, and a name that hides another.
        kinds = {type(node).__name__ for node in _own(owner) if isinstance(node, ast.Yield | ast.YieldFrom)}
        scopes = [ast.dump(node) for node in _own(owner) if isinstance(node, ast.Global | ast.Nonlocal)]
        meaning.append(repr((sorted(kinds), scopes, sorted(_bound(owner) & outer))))
        outer = outer | _bound(owner)
    for node in body:
        if isinstance(node, ast.stmt) and statements.is_inert(node):
            continue
        meaning.append(head := _head(node))
        seen[head] += 1
        for field in _INNER:
            if inner := getattr(node, field, None):
                yield from _blocks(f"{path} {head} {seen[head]} {field}", inner, node, outer)
    if not meaning[isinstance(owner, _FUNCTIONS) :]:  # a body that is only a docstring has no line of its own
        body = [owner]
    spans = (getattr(node, "pattern", node) for node in body)
    lines = {line for node in spans for line in range(getattr(node, "lineno", 0), getattr(node, "end_lineno", 0) + 1)}
    yield name_of(path), Block(frozenset(lines), tuple(meaning))


def _head(node: ast.AST) -> str:
    """With which inner blocks it has, so that a new `else` changes the block around it."""
    if any(re.search("jit|compile", ast.unparse(one)) for one in getattr(node, "decorator_list", ())):
        return ast.dump(node)  # no tracer sees its body run
    shell = copy.copy(node)
    has = [field for field in _INNER if getattr(node, field, None)]
    for field in has:
        setattr(shell, field, [])
    return f"{ast.dump(shell)} {has}"


def _own(scope: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Lambda)):
            yield from _own(node)


def _bound(scope: ast.AST) -> set[str]:
    names = set()
    for node in _own(scope):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif name := getattr(node, "name", None) or (isinstance(node, ast.arg) and node.arg):
            names.add(name)
    return names
