"""Compiles a spec's file so that a function of ours sees each of its calls and operators.

`f(x)` becomes `__watch__(f)(x)`, and `a * b` becomes `__watch__(operator.mul)(a, b)`.
"""

import ast
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"}
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
# Python compiles a tree to a third of the depth that it compiles from text, so a longer chain is flattened.
_CHAIN = 100


def instrumented(source: bytes, path: str, watch: Callable[[Any], Any]) -> tuple[CodeType, dict[str, Any]]:
    """The file's code, and the globals that it needs."""
    tree = ast.parse(source, path)
    # Innermost first and with no recursion, since a long sum is a deep tree.
    for node in reversed(list(ast.walk(tree))):
        # The 1 + 2j of a `case` is a literal.
        for field, value in () if isinstance(node, ast.pattern) else ast.iter_fields(node):
            setattr(node, field, list(map(_watched, value)) if isinstance(value, list) else _watched(value))
    hooks = {"__watch__": watch, "__operator__": operator, "__chain__": _chain}
    return compile(tree, path, "exec", dont_inherit=True), hooks


def _watched(node: Any) -> Any:
    match node:
        # Max(*values) is right for a list of one.
        case ast.Call(args=arguments) if not any(isinstance(x, ast.Starred) for x in arguments):
            node.func = _call(_name("__watch__", node), node.func)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _link(node, _ARITHMETIC[type(op)], left, right)
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
            return _operation(node, _COMPARISONS[type(comparison)], left, right)
        case ast.AugAssign(ast.Name(name), op, right) if type(op) in _ARITHMETIC:
            value = _operation(node, f"i{_ARITHMETIC[type(op)]}", _name(name, node), right)
            return ast.copy_location(ast.Assign([node.target], value), node)
    return node


def _link(node: ast.AST, name: str, left: Any, right: ast.expr) -> ast.expr:
    """One more operation in a chain such as `a + b - c`."""
    length = getattr(left, "chain_length", 0) + 1
    if length < _CHAIN:
        call = _operation(node, name, left, right)
    else:
        earlier = left.args if length > _CHAIN else [left]
        call = _call(_name("__chain__", node), *earlier, _operator(node, name), right)
    vars(call)["chain_length"] = length
    return call


def _chain(value: Any, *links: Any) -> Any:
    for function, operand in zip(links[::2], links[1::2], strict=True):
        value = function(value, operand)
    return value


def _operation(node: ast.AST, name: str, *operands: ast.expr) -> ast.expr:
    return _call(_operator(node, name), *operands)


def _operator(node: ast.AST, name: str) -> ast.expr:
    function = ast.copy_location(ast.Attribute(_name("__operator__", node), name, ast.Load()), node)
    return _call(_name("__watch__", node), function)


def _name(name: str, at: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Name(name, ast.Load()), at)


def _call(function: ast.expr, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(function, list(arguments), []), function)
