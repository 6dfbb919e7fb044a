"""Evaluate a formula's expressions, such as ``np.log(x + 1)``, without running them as Python.

Only a fixed list of transforms exists, so a stored formula is safe to load. Each works row by row,
so a held-out row cannot leak into a training row.
"""

import ast
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from jaxcart.data.cells import Cells
from jaxcart.data.tables import Table

_UNARY = ["abs", "ceil", "cos", "exp", "expm1", "floor", "log", "log10", "log1p", "log2", "round"]
_UNARY += ["sign", "sin", "sqrt", "square", "tan", "tanh"]
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY},
    **{name: (getattr(np, name), 2) for name in ("maximum", "minimum", "power")},
    "clip": (np.clip, 3),
    "I": (np.asarray, 1),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_VARIABLE = re.compile(r"v\d+")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\()|\^""")


@dataclass(frozen=True)
class Expression:
    """An expression's syntax tree, in which ``v0``, ``v1``, ... stand for its ``variables``."""

    text: str
    variables: tuple[str, ...]
    tree: ast.expr

    def compute(self, read: Callable[[str], Cells], n_rows: int) -> Cells:
        with np.errstate(all="ignore"):  # A value outside a function's domain becomes missing.
            return _Interpreter(self, read, n_rows).cells(self.tree)


def evaluate(text: str, table: Table) -> Cells:
    return parse_expression(text).compute(table.cells, table.n_rows)


@functools.lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Raise ValueError unless ``text`` keeps to the fixed list of transforms."""
    variables: list[str] = []

    def substitute(match: re.Match[str]) -> str:
        """Names may hold dots or spaces, so Python parses ``v0``, ``v1``, ... in their place."""
        if match.lastindex is None:
            return "**" if match[0] == "^" else match[0]
        variables.append(match[match.lastindex])
        return f"v{len(variables) - 1}"

    try:
        tree = ast.parse(_TOKEN.sub(substitute, text).strip(), mode="eval").body
    except SyntaxError:
        _refuse(text)
    if not variables:
        _refuse(text)
    expression = Expression(text, tuple(variables), tree)
    expression.compute(lambda name: Cells("numeric", np.empty(0)), 0)  # Meets every node.
    return expression


def _refuse(text: str) -> NoReturn:
    raise ValueError(
        f"A formula cannot compute {text!r}. It allows arithmetic and one comparison inside I(), "
        f"C() for a factor, and these functions of a column, with or without 'np.': "
        f"{', '.join(sorted(_FUNCTIONS.keys() - {'I'}))}. For a polynomial write x + I(x**2); "
        "for anything else add a column to the table."
    )


@dataclass(frozen=True)
class _Interpreter:
    """Computes each allowed syntax node from the columns of ``read``, and refuses all others."""

    expression: Expression
    read: Callable[[str], Cells]
    n_rows: int

    def cells(self, node: ast.expr) -> Cells:
        match node:
            case ast.Name(id=name) if _VARIABLE.fullmatch(name):
                return self.read(self.expression.variables[int(name[1:])])
            case ast.Call(func=ast.Name(id="I"), args=[inner], keywords=[]):
                return self.cells(inner)
            case ast.Call(func=ast.Name(id="C"), args=[inner], keywords=[]):
                cells = self.cells(inner).categories()
                return Cells("factor", cells.values, cells.levels, declared=cells.declared)
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                return self._comparison(left, op, right)
        return Cells("numeric", np.broadcast_to(self._numbers(node), self.n_rows))

    def _numbers(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as value):
                return np.float64(value)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._numbers(left), self._numbers(right))
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._numbers(operand))
            case ast.Call(
                ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name), args, keywords=[]
            ) if name in _FUNCTIONS and len(args) == _FUNCTIONS[name][1]:
                return _FUNCTIONS[name][0](*map(self._numbers, args))
            case ast.Name(id=name) if _VARIABLE.fullmatch(name):
                return self._quantity(self.cells(node))
            case ast.Compare(ops=[comparison]) if type(comparison) in _COMPARISONS:
                return self._quantity(self.cells(node))
        _refuse(self.expression.text)

    def _quantity(self, cells: Cells) -> np.ndarray:
        if not cells.coded:
            return cells.numbers().astype(np.float64)
        if cells.missing().all():
            return np.full(self.n_rows, np.nan)
        raise ValueError(
            f"{self.expression.text!r} needs numbers, but got text or categories such as "
            f"{cells.levels[0]!r}. Convert that column to numbers."
        )

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Cells:
        """True or false, and missing where either side is."""
        compare = _COMPARISONS[type(op)]
        match op, right:
            case ast.Eq() | ast.NotEq(), ast.Constant(value=str() as label):
                cells = self.cells(left).categories()
                equal = cells.recode((str(level) == label for level in cells.levels), 0, bool)
                return Cells("boolean", compare(equal, True), mask=cells.missing())
        a, b = (np.broadcast_to(self._numbers(side), self.n_rows) for side in (left, right))
        return Cells("boolean", compare(a, b), mask=np.isnan(a) | np.isnan(b))
