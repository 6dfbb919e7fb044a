"""The values of a formula's left side."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxcart.data.cells import Cells
from jaxcart.data.columns import Column
from jaxcart.data.formulas.expressions import Expression, parse_expression
from jaxcart.data.formulas.sources import compute_new
from jaxcart.data.formulas.terms import Formula
from jaxcart.data.tables import Table, open_frame
from jaxcart.data.targets import cell_values, read_column, same_cells


def response_columns(formula: str) -> tuple[str, ...]:
    """The names of the columns that a formula's response is made from."""
    response = Formula(formula).response
    return response.columns if response else ()


def response_expression(formula: str) -> tuple[str, ...]:
    """The response's text, if it is an expression."""
    response = Formula(formula).response
    return (response.name,) if response and response.derived else ()


def formula_response(
    formula: str, table: Any, y: Any = None, sources: Sequence[Column] = ()
) -> Any:
    """The response. A ``y``, as scikit-learn's tools pass it, wins."""
    opened, response = open_frame(table, "A formula"), Formula(formula).response
    if y is not None:
        if not (response and response.derived):
            return y
        _refuse_untransformed(parse_expression(response.name), opened, y)
        return y if isinstance(y, jax.Array) else _named(read_column(y, "y"), response.name)
    if response is None:
        raise ValueError(f"The formula {formula!r} has no response. Write 'y ~ ...' or pass y.")
    if not response.derived:
        return opened.column(opened.position(response.name))
    return _named(compute_new(parse_expression(response.name), opened, sources), response.name)


def _named(cells: Cells, expression: str) -> pd.Series:
    """The name tells later steps, which may not get its columns, that ``y`` is transformed."""
    return pd.Series(cell_values(cells), name=expression, copy=False)


def _refuse_untransformed(response: Expression, table: Table, y: Any) -> None:
    """With ``np.log(price) ~ .``, a ``y`` may be the prices or their logarithms."""
    name = getattr(y, "name", None)
    if name == response.text:
        return
    given = read_column(y, "y")
    if all(column in table for column in response.variables):
        distance = _distance(given, response.compute(table.cells))
        for column in response.variables:
            if _distance(given, table.cells(column)) < distance / 2:
                raise ValueError(
                    f"y holds the column {column!r}, but the formula's response is "
                    f"{response.text!r}. Pass the transformed values as y, or leave y out."
                )
    elif (not name or name in response.variables) and not _is_unchanged(response, given):
        raise ValueError(
            f"The formula's response is {response.text!r}, and X lacks its columns, so y may or "
            "may not be transformed already. Keep those columns in X and leave y out, or pass the "
            f"transformed values as pandas.Series(values, name={response.text!r})."
        )


def _distance(first: Cells, second: Cells) -> float:
    """The mean one, so that rounded values are still near their column."""
    if first.coded or second.coded or len(first.values) != len(second.values):
        return 0 if same_cells(first, second) else np.inf
    gaps = abs(first.numbers().astype(np.float64) - second.numbers())
    return float(gaps[np.isfinite(gaps)].sum() / len(gaps))


def _is_unchanged(response: Expression, given: Cells) -> bool:
    """Whether both readings are the same, as for ``I(y > 0)`` and booleans."""
    if len(response.variables) > 1:
        return False
    try:
        again = response.compute(lambda name: given)
    except ValueError:  # These values are not of the column's kind, so they are the response.
        return True
    if given.kind == again.kind == "boolean":  # A condition's result, unless that is ``!y``.
        return bool((given.values == again.values).any())
    return same_cells(given, again)
