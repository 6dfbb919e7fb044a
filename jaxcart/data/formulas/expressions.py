"""Evaluate a formula's expressions, such as ``np.log(x + 1)``, without running them as Python.

Only a fixed list of transforms exists, so a stored formula is safe to load. Each works row by row,
so a held-out row cannot leak into a training row.
"""

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from jaxcart.data.cells import Cells
from jaxcart.data.columns import Kind
from jaxcart.data.formulas import conditions
from jaxcart.data.formulas.words import as_python, read_words
from jaxcart.data.identity import as_levels

_UNARY = ["abs", "ceil", "cos", "exp", "expm1", "floor", "log", "log10", "log1p", "log2", "round"]
_UNARY += ["sign", "sin", "sqrt", "square", "tan", "tanh", "trunc"]
# By name and number of arguments.
_FUNCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    **{(name, 1): getattr(np, name) for name in _UNARY},
    **{(name, 2): getattr(np, name) for name in ("maximum", "minimum", "power")},
    ("clip", 3): np.clip,
    ("ceiling", 1): np.ceil,
    ("pmax", 2): np.maximum,
    ("pmin", 2): np.minimum,
    ("log", 2): lambda values, base: np.log(values) / np.log(base),
    ("as.numeric", 1): np.asarray,
}
_FACTORS = "C", "factor", "as.factor"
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
_TIME_ARITHMETIC: dict[tuple[str, type, str], Kind] = {
    ("datetime", ast.Sub, "datetime"): "duration",
    ("duration", ast.Add, "datetime"): "datetime",
    **{("datetime", op, "duration"): "datetime" for op in (ast.Add, ast.Sub)},
    **{("duration", op, "duration"): "duration" for op in (ast.Add, ast.Sub)},
}
# These have the precedence in Python that the symbols have in R.
_IN_PYTHON = {"^": "**", "&": "and", "|": "or", "!": "not", "~": "not", "%in%": "in"}


@dataclass(frozen=True)
class Expression:
    """A syntax tree whose names are the columns and the functions as the formula has them."""

    text: str
    variables: tuple[str, ...]
    tree: ast.expr

    @property
    def only_makes_a_factor(self) -> bool:
        """Whether it is ``C(x)``. New rows of ``x`` are then checked by its levels alone."""
        match self.tree:
            case ast.Call(ast.Name(name), [ast.Name()]):
                return name in _FACTORS
        return False

    def compute(self, read: Callable[[str], Cells], *, literal: bool = False) -> Cells:
        """With ``literal``, labels match only as spelt, and times compare with seconds."""
        with np.errstate(all="ignore"):  # A value outside a function's domain becomes missing.
            cells = _Interpreter(self.text, read, literal).cells(self.tree)
        is_seconds = cells.kind in ("datetime", "duration") and cells.values.dtype.kind == "f"
        return Cells("numeric", cells.values) if is_seconds else cells


@functools.lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Raise ValueError unless ``text`` keeps to the fixed list of transforms."""
    try:
        return _parse(text)
    except RecursionError:
        raise ValueError(
            f"The expression {text[:40]!r}... is too long for a formula. Add it to the table."
        ) from None


def _parse(text: str) -> Expression:
    try:
        words = read_words(text)
        source = [
            f"w{number}" if word.kind in ("name", "function") else as_python(word)
            for number, word in enumerate(words)
        ]
        tree = ast.parse(" ".join(_IN_PYTHON.get(part, part) for part in source), mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                kind, name = words[int(node.id[1:])]
                is_function = kind == "function"
                node.id = name.removeprefix("np.").removeprefix("numpy.") if is_function else name
    except (SyntaxError, ValueError):
        _refuse(text, "Cannot read the expression: a formula cannot compute")
    variables = tuple(dict.fromkeys(word.text for word in words if word.kind == "name"))
    if not variables:
        _refuse(text)
    expression = Expression(text, variables, tree)
    expression.compute(lambda name: Cells("numeric", np.empty(0)))  # Meets every node.
    return expression


def _refuse(text: str, problem: str = "A formula cannot compute") -> NoReturn:
    names = {name for name, _ in _FUNCTIONS} | {"ifelse", "is.na"}
    raise ValueError(
        f"{problem} {text!r}. It allows C() for a factor; inside I(), arithmetic "
        "(+ - * / ^ % //) and conditions (< <= > >= == != & | ! %in%); and these functions, with "
        f"or without 'np.' and with no named arguments: {', '.join(sorted(names))}. For a "
        "polynomial write x + I(x^2); for anything else add a column to the table."
    )


def _to_15_digits(cells: Cells) -> Cells:
    """As in R, numbers that differ only by rounding are one level."""
    if float not in set(map(type, cells.levels)):
        return cells
    rounded = as_levels(float(f"{own:.15g}") if type(own) is float else own for own in cells.levels)
    codes = {level: code for code, level in enumerate(dict.fromkeys(rounded))}
    if len(codes) == len(rounded):
        return cells
    return replace(
        cells, values=cells.recode(map(codes.get, rounded), -1, np.intp), levels=(*codes,)
    )


@dataclass(frozen=True)
class _Interpreter:
    """Computes each allowed syntax node from the columns of ``read``, and refuses all others.

    A constant is one cell, which broadcasts.
    """

    text: str
    read: Callable[[str], Cells]
    literal: bool

    def cells(self, node: ast.expr) -> Cells:
        match node:
            case ast.Name(name):
                return self.read(name)
            case ast.Constant(bool() as value):
                return Cells("boolean", np.array([value]))
            case ast.Constant(int() | float() as value):
                return Cells("numeric", np.array([value], np.float64))
            case ast.Call(ast.Name(name), arguments, keywords=[]):
                return self._call(name, [self.cells(argument) for argument in arguments])
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                sides = self.cells(left), self.cells(right)
                values = _OPERATORS[type(op)](*map(self._numbers, sides))
                kind = _TIME_ARITHMETIC.get((sides[0].kind, type(op), sides[1].kind), "numeric")
                utc = kind == "datetime" and (sides[0].utc or sides[1].utc)
                return Cells(kind, values, utc=utc)
            case ast.UnaryOp(ast.Not(), operand):
                return conditions.from_truth(1 - self._truth(self.cells(operand)))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return Cells("numeric", _OPERATORS[type(sign)](self._numbers(self.cells(operand))))
            case ast.BoolOp(op, operands):
                truths = [self._truth(self.cells(operand)) for operand in operands]
                return conditions.combine(truths, deciding=isinstance(op, ast.Or))
            case ast.Compare(left, [op], [right]):
                return self._comparison(left, op, right)
        _refuse(self.text)

    def _call(self, name: str, arguments: list[Cells]) -> Cells:
        match name, arguments:
            case "I", [cells]:
                return cells
            case _, [cells] if name in _FACTORS:
                cells = cells.categories() if self.literal else _to_15_digits(cells.categories())
                return Cells("factor", cells.values, cells.levels, declared=cells.declared)
            case "abs", [cells] if cells.kind == "duration":
                return Cells("duration", abs(self._numbers(cells)))
            case "as.numeric", [cells] if cells.kind in ("datetime", "duration"):
                raise ValueError(
                    f"In {self.text!r}, R would choose the unit of time. Here times are seconds: "
                    "write I((end - start) / 86400) for days."
                )
            case "pmax" | "pmin", [first, second, third, *others]:
                return self._call(name, [self._call(name, [first, second]), third, *others])
            case "is.na", [cells]:
                return Cells("boolean", cells.missing())
            case "ifelse" | "where", [test, yes, no]:
                truth = self._truth(test)
                values = np.where(truth == 1, self._numbers(yes), self._numbers(no))
                values = np.where(np.isnan(truth), np.nan, values)
                is_boolean = yes.kind == no.kind == "boolean"
                return conditions.from_truth(values) if is_boolean else Cells("numeric", values)
        if (name, len(arguments)) not in _FUNCTIONS:
            _refuse(self.text)
        return Cells("numeric", _FUNCTIONS[name, len(arguments)](*map(self._numbers, arguments)))

    def _numbers(self, cells: Cells) -> np.ndarray:
        return conditions.as_numbers(cells, self.text)

    def _truth(self, cells: Cells) -> np.ndarray:
        return np.abs(np.sign(self._numbers(cells)))

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Cells:
        match left, op, right:
            case (
                ast.Name() | ast.Call(),  # In R, %in% binds more tightly than arithmetic.
                ast.In(),
                ast.Call(ast.Name("c"), items, []) | ast.List(items) | ast.Tuple(items),
            ):
                labels = [self._label(item) for item in items]
                return Cells("boolean", conditions.is_among(self.cells(left), labels, self.text))
            case ast.Name() | ast.Call(), ast.In(), ast.Constant():
                return self._comparison(left, op, ast.List([right]))
            case _ if type(op) in conditions.COMPARISONS:
                first, second = (self._side(side) for side in (left, right))
                return conditions.compare(first, op, second, self.text, literal=self.literal)
        _refuse(self.text)

    def _side(self, node: ast.expr) -> Cells | str:
        is_label = isinstance(node, ast.Constant) and isinstance(node.value, str)
        return self._label(node) if is_label else self.cells(node)

    def _label(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
        _refuse(self.text)
