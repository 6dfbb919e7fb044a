"""Model formulas: formulaic's grammar, resolved against a table's columns."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxcart.data.expressions import evaluate, parse_expression
from jaxcart.data.tables import Table, open_frame
from jaxcart.data.targets import cell_values, read_column

_ODD_NAME = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`|([\w.]*(?:[^\s\x00-\x7f][\w.]*)+)""")
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")


@dataclass(frozen=True)
class ModelTerms:
    """A formula with ``.`` expanded. A name is a column of the table unless it is ``derived``."""

    features: tuple[str, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    derived: tuple[str, ...]


class _Factor(NamedTuple):
    name: str
    derived: bool

    @property
    def variables(self) -> tuple[str, ...]:
        """The table's columns that it is made from."""
        return parse_expression(self.name).variables if self.derived else (self.name,)


class _Formula:
    """A formula's text, with its expressions checked. formulaic parses it and evaluates nothing.

    Inside expressions formulaic rewrites names that are quoted or not ASCII, so it gets aliases.
    """

    def __init__(self, text: str) -> None:
        from formulaic.parser import DefaultFormulaParser

        self.text = text
        self._aliases: dict[str, str] = {}
        self._aliased = _ODD_NAME.sub(self._alias, text)
        self._parser = DefaultFormulaParser(feature_flags={"twosided"})
        with self._explaining():
            tokens = list(self._parser.get_tokens(self._aliased, context={}))
        self.variables = [  # Also those that are subtracted, where a typo would keep a column in.
            variable
            for token in tokens
            if token.kind.value in ("name", "python") and token.token != "."
            for variable in self._factor(token.token, token.kind.value).variables
        ]

    def _alias(self, match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0]
        return self._aliases.setdefault(match[match.lastindex], f"_name{len(self._aliases)}_")

    def _factor(self, text: str, kind: str) -> _Factor:
        if kind == "literal":
            raise ValueError(
                f"The formula {self.text!r} has a constant in a term. Use I({text}*x)."
            )
        derived = kind == "python"
        for name, alias in self._aliases.items():
            quoted = derived and not _PLAIN_NAME.fullmatch(name)
            text = text.replace(alias, f"`{name}`" if quoted else name)
        return _Factor(text, derived)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        from formulaic.errors import FormulaicError

        try:
            yield
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(
                f"Cannot read the formula {self.text!r}: {str(error).splitlines()[0]} A formula "
                "looks like 'y ~ a + b'; put `backticks` around names with spaces or symbols."
            ) from error

    def _terms(self, side: str, dot: Sequence[str]) -> list[list[_Factor]]:
        context = {"__formulaic_variables_available__": [self._aliases.get(n, n) for n in dot]}
        with self._explaining():
            sides = self._parser.get_terms(self._aliased, context=context)
        terms = sides[side] if "lhs" in sides else sides.root if side == "rhs" else []
        return [
            [
                self._factor(factor.expr, factor.eval_method.value)
                for factor in term.factors
                if (factor.expr, factor.eval_method.value) != ("1", "literal")
            ]
            for term in terms
        ]

    def predictors(self, dot: Sequence[str]) -> list[list[_Factor]]:
        """The terms right of the tilde, main effects first. The intercept has no factors."""
        return sorted(self._terms("rhs", dot), key=len)

    def response(self) -> _Factor | None:
        factors = [factor for term in self._terms("lhs", []) for factor in term]
        if len(factors) > 1:
            raise ValueError(
                f"The formula {self.text!r} has several responses, but a model has one. Use "
                "I(a + b) for arithmetic."
            )
        return factors[0] if factors else None


def check_formula(formula: str) -> None:
    """Raise ValueError unless the formula keeps to the fixed list of transforms."""
    _Formula(formula)


def response_columns(formula: str) -> tuple[str, ...]:
    """The names of the columns that a formula's response is made from."""
    response = _Formula(formula).response()
    return response.variables if response else ()


def read_formula(formula: str, table: Table) -> ModelTerms:
    parsed = _Formula(formula)
    response = parsed.response()
    withheld = response.variables if response else ()
    for name in parsed.variables:
        if name not in withheld:
            table.position(name)
    terms = parsed.predictors([name for name in table.names if name not in withheld])
    factors = dict.fromkeys(factor for term in terms for factor in term)
    for factor in factors:
        if response and set(withheld) <= set(factor.variables):
            raise ValueError(
                f"The formula {formula!r} predicts {response.name!r} from {factor.name!r}, that "
                "is, from itself. Remove that term."
            )
    positions = {factor: position for position, factor in enumerate(factors)}
    return ModelTerms(
        features=tuple(factor.name for factor in factors),
        terms=tuple(tuple(positions[factor] for factor in term) for term in terms if term),
        intercept=[] in terms,
        derived=tuple(factor.name for factor in factors if factor.derived),
    )


def formula_response(formula: str, table: Any, y: Any = None) -> Any:
    """The values of a formula's left side. A ``y``, as scikit-learn's tools pass it, wins."""
    opened = open_frame(table, "A formula")
    response = _Formula(formula).response()
    if y is not None:
        if response and response.derived:
            _refuse_untransformed(response, opened, y)
        return y
    if response is None:
        raise ValueError(f"The formula {formula!r} has no response. Write 'y ~ ...' or pass y.")
    if response.derived:
        return cell_values(evaluate(response.name, opened))
    return opened.column(opened.position(response.name))


def _refuse_untransformed(response: _Factor, table: Table, y: Any) -> None:
    """With ``np.log(price) ~ .`` and ``y=price``, neither reading is safe to assume."""
    if not all(name in table for name in response.variables):
        return
    given = cell_values(read_column(y, "y"))
    if np.array_equal(given, cell_values(evaluate(response.name, table))):
        return
    for name in response.variables:
        if np.array_equal(given, cell_values(table.cells(name))):
            raise ValueError(
                f"y holds the column {name!r}, but the formula's response is {response.name!r}. "
                "Pass the transformed values as y, or leave y out."
            )
