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
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\()|\^""")

Evaluator = Callable[[Table], Cells]


@dataclass(frozen=True)
class Expression:
    """A checked expression: the columns that it reads, and how to compute it."""

    variables: tuple[str, ...]
    compute: Evaluator


def evaluate(text: str, table: Table) -> Cells:
    with np.errstate(all="ignore"):  # A value outside a function's domain becomes missing.
        return parse_expression(text).compute(table)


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
    return Expression(tuple(variables), _Compiler(text, variables).cells(tree))


def _refuse(text: str) -> NoReturn:
    raise ValueError(
        f"A formula cannot compute {text!r}. It allows arithmetic and one comparison inside I(), "
        f"C() for a factor, and these functions of a column, with or without 'np.': "
        f"{', '.join(sorted(_FUNCTIONS.keys() - {'I'}))}. For a polynomial write x + I(x**2); "
        "for anything else add a column to the table."
    )


@dataclass(frozen=True)
class _Compiler:
    """Turns each allowed syntax node into a function of the table."""

    text: str
    variables: list[str]

    def cells(self, node: ast.expr) -> Evaluator:
        match node:
            case ast.Name(id=name) if re.fullmatch(r"v\d+", name):
                variable = self.variables[int(name[1:])]
                return lambda table: table.cells(variable)
            case ast.Call(func=ast.Name(id="I"), args=[inner], keywords=[]):
                return self.cells(inner)
            case ast.Call(func=ast.Name(id="C"), args=[inner], keywords=[]):
                values = self.cells(inner)
                return lambda table: _as_factor(values(table))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                return self._comparison(left, op, right)
        numbers = self._numbers(node)
        return lambda table: Cells("numeric", np.broadcast_to(numbers(table), table.n_rows))

    def _numbers(self, node: ast.expr) -> Callable[[Table], Any]:
        match node:
            case ast.Constant(value=int() | float() as value):
                return lambda table: np.float64(value)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], [left, right])
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return self._apply(_OPERATORS[type(sign)], [operand])
            case ast.Call(func=func, args=args, keywords=[]):
                name = re.sub(r"^(np|numpy)\.", "", ast.unparse(func))
                if name in _FUNCTIONS and len(args) == _FUNCTIONS[name][1]:
                    return self._apply(_FUNCTIONS[name][0], args)
            case ast.Name(id=name) if re.fullmatch(r"v\d+", name):
                return self._quantity(self.cells(node))
            case ast.Compare(ops=[comparison]) if type(comparison) in _COMPARISONS:
                return self._quantity(self.cells(node))
        _refuse(self.text)

    def _apply(self, function: Callable[..., Any], args: list[ast.expr]) -> Callable[[Table], Any]:
        arguments = [self._numbers(argument) for argument in args]
        return lambda table: function(*(argument(table) for argument in arguments))

    def _quantity(self, values: Evaluator) -> Callable[[Table], np.ndarray]:
        def numbers(table: Table) -> np.ndarray:
            cells = values(table)
            if not cells.coded:
                return cells.numbers().astype(np.float64)
            if cells.missing().all():
                return np.full(table.n_rows, np.nan)
            raise ValueError(
                f"{self.text!r} needs numbers, but got text or categories such as "
                f"{cells.levels[0]!r}. Convert that column to numbers."
            )

        return numbers

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Evaluator:
        """True or false, and missing where either side is."""
        compare = _COMPARISONS[type(op)]
        match op, right:
            case ast.Eq() | ast.NotEq(), ast.Constant(value=str() as label):
                values = self.cells(left)

                def with_label(table: Table) -> Cells:
                    cells = values(table).categories()
                    equal = cells.recode((str(level) == label for level in cells.levels), 0, bool)
                    return Cells("boolean", compare(equal, True), mask=cells.missing())

                return with_label
        sides = self._numbers(left), self._numbers(right)

        def with_numbers(table: Table) -> Cells:
            a, b = (np.broadcast_to(side(table), table.n_rows) for side in sides)
            return Cells("boolean", compare(a, b), mask=np.isnan(a) | np.isnan(b))

        return with_numbers


def _as_factor(cells: Cells) -> Cells:
    cells = cells.categories()
    return Cells("factor", cells.values, cells.levels, declared=cells.declared)
