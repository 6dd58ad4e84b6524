"""A source file as parts: the body of each function, and the rest. A part keeps its name from commit to commit.

So a run that entered no part that a commit changes would take the same path through that commit. A branch is too
small a part: which one a function takes can depend on the clock, as when it asks whether a GPU has finished.
"""

import ast
import functools
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dsparity.versions import syntax

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Part:
    #: A run that reached any of these has entered it.
    lines: range
    #: Its statements, without comments and layout.
    meaning: str


@functools.lru_cache(maxsize=1024)  # the next commit of a range has nearly the same files
def of_source(file: str, source: bytes) -> Mapping[str, Part]:
    """By name. A file that does not compile is one part."""
    whole = range(source.count(b"\n") + 2)
    try:
        module = syntax.parse(source)
        compile(module, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {name_of(file): Part(whole, repr(source))}
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | _Function) and ast.get_docstring(node) is not None:
            del node.body[0]
    found, seen = {}, Counter[str]()
    for name, function in _functions(module):
        seen[name] += 1
        if not _leaves_lines(function):
            continue
        lines = range(function.body[0].lineno, (function.end_lineno or function.lineno) + 1)
        found[name_of(f"{file} {name} {seen[name]}")] = Part(lines, ast.dump(function))
        # Calling a generator runs none of its lines.
        generates = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
        function.body = [ast.Expr(ast.Yield())] if generates else [ast.Pass()]
    return found | {name_of(file): Part(whole, ast.dump(module))}


def name_of(path: str) -> str:
    """That of a file is the name of the part outside its functions."""
    return hashlib.sha256(path.encode()).hexdigest()[:12]


def _leaves_lines(function: _Function) -> bool:
    """A body of constants may run without a line, and a kernel's is never run by Python."""
    is_empty = all(isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant) for one in function.body)
    return not (is_empty or any("jit" in ast.unparse(one) for one in function.decorator_list))


def _functions(scope: ast.AST, prefix: str = "") -> Iterator[tuple[str, _Function]]:
    """The outermost ones, with their qualified names."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, _Function):
            yield prefix + node.name, node
        else:
            yield from _functions(node, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix)
