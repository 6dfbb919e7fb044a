"""Model formulas: formulaic's grammar, resolved against a table's columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcart.data.expressions import evaluate, parse_expression
from jaxcart.data.tables import Table, open_frame
from jaxcart.data.targets import cell_values, read_column


@dataclass(frozen=True)
class Design:
    """A formula with ``.`` expanded. A name is a column of the table unless it is ``derived``."""

    response: str | None
    features: tuple[str, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    derived: tuple[str, ...]

    def variables(self, name: str | None) -> tuple[str, ...]:
        """The table's columns that a feature or the response is made from."""
        if name is None:
            return ()
        return parse_expression(name).variables if name in self.derived else (name,)


def _parse(formula: str, names: list[str]) -> tuple[list[Any], list[Any], list[Any]]:
    """The terms left and right of the tilde, and the tokens right of it."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags={"twosided"})
    try:
        sides = parser.get_terms(formula, context={"__formulaic_variables_available__": names})
        tokens = list(parser.get_tokens(formula, context={}))
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"Cannot read the formula {formula!r}: {str(error).splitlines()[0]} A formula looks "
            "like 'y ~ a + b'; put `backticks` around names with spaces or symbols."
        ) from error
    if "lhs" not in sides:
        return [], list(sides.root), tokens
    tilde = next(position for position, token in enumerate(tokens) if token.token == "~")
    return list(sides.lhs), list(sides.rhs), tokens[tilde:]


def _response(formula: str) -> tuple[str | None, bool]:
    """The left side, and whether it is an expression."""
    left, _, _ = _parse(formula, [])
    factors = [factor for term in left for factor in term.factors]
    if len(factors) > 1:
        raise ValueError(
            f"The formula {formula!r} has several responses, but a model has one. Use I(a + b) "
            "for arithmetic."
        )
    return (factors[0].expr, _is_derived(factors[0])) if factors else (None, False)


def _is_derived(factor: Any) -> bool:
    return bool(factor.eval_method.value == "python")


def response_columns(formula: str) -> tuple[str, ...]:
    """The names of the columns that a formula's response is made from."""
    response, derived = _response(formula)
    if response is None:
        return ()
    return parse_expression(response).variables if derived else (response,)


def read_formula(formula: str, table: Table) -> Design:
    response, derived_response = _response(formula)
    withheld = response_columns(formula)
    _, right, tokens = _parse(formula, [name for name in table.names if name not in withheld])
    for token in tokens:  # Also those that are subtracted, where a typo would keep a column in.
        if token.kind.value == "name" and token.token not in (".", *withheld):
            table.position(token.token)

    factors: dict[str, bool] = {}
    terms, intercept = [], False
    for term in sorted(right, key=lambda term: term.degree):
        if str(term) == "1" and not term.degree:
            intercept = True
            continue
        if any(factor.eval_method.value == "literal" for factor in term.factors):
            raise ValueError(f"The term {str(term)!r} holds a constant. Use I() for arithmetic.")
        factors |= {factor.expr: _is_derived(factor) for factor in term.factors}
        terms.append([factor.expr for factor in term.factors])
    positions = {name: position for position, name in enumerate(factors)}
    derived = [name for name, is_derived in factors.items() if is_derived]
    design = Design(
        response,
        tuple(factors),
        tuple(tuple(positions[name] for name in term) for term in terms),
        intercept,
        (*derived, response) if response and derived_response else tuple(derived),
    )
    for feature in design.features:
        if feature == response or (len(withheld) == 1 and withheld[0] in design.variables(feature)):
            raise ValueError(
                f"The formula {formula!r} predicts {response!r} from {feature!r}, that is, from "
                "itself. Remove that term."
            )
    return design


def formula_response(formula: str, table: Any, y: Any = None) -> Any:
    """The values of a formula's left side. A ``y``, as scikit-learn's tools pass it, wins."""
    opened = open_frame(table, "A formula")
    response, derived = _response(formula)
    if y is not None:
        if response is not None and derived:
            _refuse_untransformed(response, opened, y)
        return y
    if response is None:
        raise ValueError(f"The formula {formula!r} has no response. Write 'y ~ ...' or pass y.")
    if not derived:
        return opened.column(opened.position(response))
    return cell_values(evaluate(response, opened))


def _refuse_untransformed(response: str, table: Table, y: Any) -> None:
    """With ``np.log(price) ~ .`` and ``y=price``, neither reading is safe to assume."""
    variables = parse_expression(response).variables
    if not all(name in table for name in variables):
        return
    given = cell_values(read_column(y, "y"))
    if np.array_equal(given, cell_values(evaluate(response, table))):
        return
    for name in variables:
        if np.array_equal(given, cell_values(table.cells(name))):
            raise ValueError(
                f"y holds the column {name!r}, but the formula's response is {response!r}. Pass "
                "the transformed values as y, or leave y out."
            )
