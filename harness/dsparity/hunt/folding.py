"""Cuts a program down to what one training needs: settles its conditions, and drops what is then unused."""

import ast
from collections.abc import Collection, Mapping
from typing import Any

#: The expressions that stand for the training's traits.
_TRAITS = ("TRAITS", "options", "spec.options", "self._options")


def folded(source: str, traits: Collection[str], constants: Mapping[str, Any]) -> str:
    """`constants` are by their expressions. Arguments called `spec` go, since those say all that is asked of them."""
    tree, known = ast.parse(source), dict(constants)
    for _ in range(3):  # a settled condition can make a variable a constant, and that can settle another
        tree = _Folding(traits, known).visit(tree)
        known |= _flags(tree)
    while unused := [node for node in tree.body if _is_unused(node, tree)]:
        tree.body = [node for node in tree.body if node not in unused]
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


class _Folding(ast.NodeTransformer):
    def __init__(self, traits: Collection[str], known: Mapping[str, Any]) -> None:
        self._traits, self._known = traits, known

    def visit(self, node: ast.AST) -> Any:
        reads = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        if reads and (text := ast.unparse(node)) in self._known:
            return ast.parse(repr(self._known[text]), mode="eval").body
        if isinstance(node, ast.Compare) and ast.unparse(node.comparators[0]) in _TRAITS:
            return ast.Constant((ast.literal_eval(node.left) in self._traits) == isinstance(node.ops[0], ast.In))
        found = super().visit(node)
        if isinstance(found, ast.stmt) and getattr(found, "body", None) == []:
            vars(found)["body"] = [ast.Pass()]
        return found

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns, node.args.args = None, [ast.arg(one.arg) for one in node.args.args if one.arg != "spec"]
        node.args.vararg = node.args.vararg and ast.arg(node.args.vararg.arg)
        self.generic_visit(node)
        returns = [place for place, one in enumerate(node.body, 1) if isinstance(one, ast.Return)]
        node.body = node.body[: min(returns, default=None)]
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        node.args = [one for one in node.args if ast.unparse(one) != "spec"]
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self.visit(ast.Assign([node.target], node.value, lineno=0)) if node.value else None

    def visit_Assign(self, node: ast.Assign) -> Any:
        settled = (ast.unparse(target) in (*_TRAITS, *self._known) for target in node.targets)
        return None if all(settled) else self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        value = _truth(node.operand)
        return ast.Constant(not value) if isinstance(node.op, ast.Not) and value is not None else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if isinstance(node.left, ast.Constant) and ast.unparse(node.comparators[0]) == "None":
            return ast.Constant((node.left.value is None) == isinstance(node.ops[0], ast.Is))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        deciding = isinstance(node.op, ast.Or)
        left = [value for value in node.values[:-1] if _truth(value) is not (not deciding)] + node.values[-1:]
        if _truth(left[0]) is deciding or len(left) == 1:
            return left[0]
        return ast.BoolOp(node.op, left)

    def visit_If(self, node: ast.If | ast.IfExp) -> Any:
        node.test = self.visit(node.test)
        if (value := _truth(node.test)) is None:
            return self.generic_visit(node)
        branch = node.body if value else node.orelse
        return self.generic_visit(ast.Module(branch, [])).body if isinstance(branch, list) else self.visit(branch)  # type: ignore[attr-defined]

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self.visit_If(node)

    def visit_For(self, node: ast.For) -> Any:
        self.generic_visit(node)
        return None if _truth(node.iter) is False else node


def _truth(node: ast.expr) -> bool | None:
    try:
        return bool(ast.literal_eval(node))
    except ValueError:
        return None


def _flags(tree: ast.Module) -> dict[str, Any]:
    """The variables and attributes that are set once, to True, False or None."""
    stores = [ast.unparse(node) for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store)]
    stores += [node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)]
    return {
        ast.unparse(node.targets[0]): node.value.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
        if isinstance(node.value.value, bool | None) and stores.count(name := ast.unparse(node.targets[0])) == 1
        if name.count(".") == name.startswith("self.") and "[" not in name
    }


def _is_unused(node: ast.stmt, tree: ast.Module) -> bool:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        names = {node.name}
    elif isinstance(node, ast.Import | ast.ImportFrom):
        names = {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    elif isinstance(node, ast.Assign) and all(isinstance(target, ast.Name) for target in node.targets):
        names = set(map(ast.unparse, node.targets))
    else:
        return False
    others = (inner for other in tree.body if other is not node for inner in ast.walk(other))
    return not any(isinstance(inner, ast.Name) and inner.id in names for inner in others)
