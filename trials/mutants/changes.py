"""One-line changes to a source file, and how one is made in a process that has imported the file."""

import ast
import gc
import importlib
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsparity.versions import statements
from dsparity.versions.statements import Statement

_OTHER: dict[type[ast.AST], type[ast.AST]] = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.FloorDiv: ast.Mult},
    **{ast.Mod: ast.FloorDiv, ast.Pow: ast.Mult, ast.And: ast.Or, ast.Or: ast.And, ast.Eq: ast.NotEq},
    **{ast.NotEq: ast.Eq, ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt},
}
#: What only talks to a person, and so cannot change a training.
_TALKING = ("print", "log_dist", "logger.", "see_memory_usage", "debug_", "self.__log", "self._log")


@dataclass(frozen=True)
class Mutant:
    file: str
    #: Its place among the file's statements, and among the changes that fit that statement.
    statement: int
    change: int


def kinds(statement: Statement) -> list[str]:
    """Of the changes that fit it, in their order."""
    node = statement.node
    talks = isinstance(node, ast.Expr) and ast.unparse(node).startswith(_TALKING)
    if talks or statement.function == statements.AT_IMPORT or isinstance(node, ast.Assert | ast.FunctionDef):
        return []
    return [kind for kind, _ in _sites(node)]


def mutated(source: bytes, mutant: Mutant) -> tuple[ast.Module, Statement, str, str]:
    """The changed module, and the statement with its first line before and after."""
    module = ast.parse(source)
    statement = statements.of_module(module)[mutant.statement]
    node, before = statement.node, _head(statement.node)
    kind, site = list(_sites(node))[mutant.change]
    if kind == "dropped":
        node.__class__ = ast.Pass
    elif kind == "negated":
        site.test = ast.UnaryOp(ast.Not(), site.test)
    elif kind == "constant":
        site.value = not site.value if isinstance(site.value, bool) else site.value + 1
    elif isinstance(site, ast.Compare):
        site.ops[0] = _OTHER[type(site.ops[0])]()  # type: ignore[call-overload]
    else:
        site.op = _OTHER[type(site.op)]()
    return ast.fix_missing_locations(module), statement, before, _head(node)


def make(payload: dict[str, Any]) -> None:
    """The entry of a warm parent. Swapping one function's code spares an import for each mutant."""
    mutant = Mutant(**payload["mutant"])
    path = Path(payload["package"], mutant.file)
    module, statement, *_ = mutated(path.read_bytes(), mutant)
    codes = {
        (code.co_qualname, code.co_firstlineno): code
        for code in _codes(compile(module, str(path), "exec", dont_inherit=True))
        if f"{statement.function}.".startswith(f"{code.co_qualname.replace('<locals>.', '')}.")
    }
    importlib.import_module(f"deepspeed.{mutant.file.removesuffix('.py').replace('/', '.')}")
    gc.unfreeze()
    swapped = False
    for function in (one for one in gc.get_objects() if type(one) is types.FunctionType):
        old = function.__code__
        if old.co_filename.endswith(mutant.file) and (new := codes.get((old.co_qualname, old.co_firstlineno))):
            function.__code__, swapped = new.replace(co_filename=old.co_filename), True
    if not swapped:
        raise LookupError(f"{statement.function} has not been imported")


def _sites(statement: ast.stmt) -> Iterator[tuple[str, Any]]:
    changes_state = isinstance(statement, ast.Assign) and not isinstance(statement.targets[0], ast.Name | ast.Tuple)
    if changes_state or isinstance(statement, ast.Expr | ast.AugAssign | ast.Continue | ast.Break | ast.Delete):
        yield "dropped", statement
    own = (child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem))
    for node in (statement, *(inner for child in own for inner in ast.walk(child))):
        operator = node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", None)
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            yield "negated", node
        elif type(operator) in _OTHER:
            yield "operator", node
        elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            yield "constant", node


def _head(node: ast.stmt) -> str:
    return ast.unparse(node).partition("\n")[0]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    for inner in (one for one in code.co_consts if isinstance(one, types.CodeType)):
        yield inner
        yield from _codes(inner)
