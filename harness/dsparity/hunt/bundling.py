"""Copies the definitions that a program needs out of this package, into one file that runs without it."""

import ast
import functools
import importlib
import importlib.util
import inspect
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from dsparity.versions import syntax

_PACKAGE = __name__.partition(".")[0]


class Bundle:
    """`scopes` give values to some names: a branch that none of them would take is left out.

    So is any member of a subclass of `trimmed` that nothing mentions.
    """

    def __init__(self, roots: Sequence[Any], scopes: Sequence[Mapping[str, Any]], trimmed: tuple[type, ...]) -> None:
        self._scopes, self._trimmed = scopes, trimmed
        #: The attributes, keywords and strings in the copied code.
        self.mentions: set[str] = set()
        while True:  # a member that is kept may mention another
            self._names: dict[tuple[str, str], str] = {}
            self._modules: dict[str, dict[str, str]] = {}
            self._imports: set[str] = set()
            self._body: list[ast.stmt] = []
            for root in roots:
                self.name_of(root)
            found = {word for node in self._body for word in _words(node)}
            if found <= self.mentions:
                break
            self.mentions |= found

    def name_of(self, definition: Any) -> str:
        """What a class or a function is called in the copy."""
        return self._copy(importlib.import_module(definition.__module__), definition.__name__)

    def source(self) -> str:
        modules = (
            f"{alias} = SimpleNamespace({', '.join(f'{name}={own}' for name, own in members.items())})"
            for alias, members in self._modules.items()
        )
        head = ["from __future__ import annotations", *sorted({*self._imports, "from types import SimpleNamespace"})]
        return "\n\n\n".join(["\n".join(head), *map(ast.unparse, self._body), *modules])

    def _copy(self, module: ModuleType, name: str) -> str:
        """Adds what the name stands for in that module, after all that it needs."""
        if (module.__name__, name) in self._names:
            return self._names[module.__name__, name]
        binding = _bindings(module).get(name)
        if binding is None:  # a local or a builtin
            return name
        if isinstance(binding, ast.ImportFrom) and _is_ours(binding):
            return self._copy(importlib.import_module(binding.module or ""), binding.names[0].name)
        if isinstance(binding, ast.Import | ast.ImportFrom):
            self._imports.add(ast.unparse(binding))
            return name
        node = syntax.parse(ast.unparse(binding)).body[0]
        for defined in _defined(node):
            taken = defined in self._names.values()
            self._names[module.__name__, defined] = f"{defined}_{len(self._names)}" if taken else defined
        if isinstance(node, ast.ClassDef) and issubclass(getattr(module, name), self._trimmed):
            node.body = [member for member in node.body if self._is_used(member)]
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            node.name = self._names[module.__name__, name]
        self._body.append(_Copying(self, module).visit(node))
        return self._names[module.__name__, name]

    def _is_used(self, member: ast.stmt) -> bool:
        return not _defined(member) or any(name in self.mentions or name.startswith("__") for name in _defined(member))

    def _outcome(self, test: ast.expr) -> bool | None:
        try:
            found = {bool(eval(ast.unparse(test), {"__builtins__": {}, **scope})) for scope in self._scopes}
        except (NameError, AttributeError):  # it asks about something else too
            return None
        return found.pop() if len(found) == 1 else None


class _Copying(ast.NodeTransformer):
    """Of one definition. It loses its annotations, and its imports from this package."""

    def __init__(self, bundle: Bundle, module: ModuleType) -> None:
        self._bundle, self._module = bundle, module

    def generic_visit(self, node: ast.AST) -> Any:
        super().generic_visit(node)
        if getattr(node, "body", None) == []:
            vars(node)["body"] = [ast.Pass()]
        return node

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(node.id if self._submodule(node) else self._bundle._copy(self._module, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.value, ast.Name) and hasattr(module := self._submodule(node.value), node.attr) and module:
            self._bundle._modules.setdefault(node.value.id, {})[node.attr] = self._bundle._copy(module, node.attr)
        return self.generic_visit(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt | None:
        return None if _is_ours(node) else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(self.visit_Name(ast.Name(node.arg)).id)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """A dataclass needs one for each field."""
        value = node.value and self.visit(node.value)
        return ast.AnnAssign(self.visit(node.target), ast.Name("object"), value, node.simple)

    def visit_If(self, node: ast.If) -> Any:
        if (outcome := self._bundle._outcome(node.test)) is None:
            return self.generic_visit(node)
        return super().generic_visit(ast.Module(node.body if outcome else node.orelse, [])).body  # type: ignore[attr-defined]

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if (outcome := self._bundle._outcome(node.test)) is None:
            return self.generic_visit(node)
        return self.visit(node.body if outcome else node.orelse)

    def _submodule(self, node: ast.Name) -> ModuleType | None:
        """The module of this package that a name stands for, if it does."""
        binding = _bindings(self._module).get(node.id)
        if not (isinstance(binding, ast.ImportFrom) and _is_ours(binding)):
            return None
        parent, name = importlib.import_module(binding.module or ""), f"{binding.module}.{binding.names[0].name}"
        return importlib.import_module(name) if hasattr(parent, "__path__") and importlib.util.find_spec(name) else None


@functools.cache
def _bindings(module: ModuleType) -> dict[str, ast.stmt]:
    """By name, its definition or an import of it alone. A function's imports from this package count too."""
    tree = syntax.parse(inspect.getsource(module))
    in_functions = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and _is_ours(node))
    found: dict[str, ast.stmt] = {}
    for node in (*in_functions, *tree.body):
        found |= dict.fromkeys(_defined(node), node)
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            alone = ast.ImportFrom(node.module, [alias], 0) if isinstance(node, ast.ImportFrom) else ast.Import([alias])
            found[alias.asname or alias.name.partition(".")[0]] = alone
    return found


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [one.id for target in targets for one in ast.walk(target) if isinstance(one, ast.Name)]


def _is_ours(node: ast.ImportFrom) -> bool:
    return (node.module or "").partition(".")[0] == _PACKAGE


def _words(definition: ast.stmt) -> Iterable[str]:
    for node in ast.walk(definition):
        word = getattr(node, "attr", None) or getattr(node, "arg", None) or getattr(node, "value", None)
        if isinstance(word, str):
            yield word
