"""The values of a formula's left side."""

from typing import Any

import numpy as np
import pandas as pd

from jaxcart.data.cells import Cells
from jaxcart.data.formulas.expressions import Expression, parse_expression
from jaxcart.data.formulas.terms import Formula
from jaxcart.data.tables import Table, open_frame
from jaxcart.data.targets import cell_values, read_column, same_cells


def response_columns(formula: str) -> tuple[str, ...]:
    """The names of the columns that a formula's response is made from."""
    response = Formula(formula).response
    return response.columns if response else ()


def formula_response(formula: str, table: Any, y: Any = None) -> Any:
    """The response. A ``y``, as scikit-learn's tools pass it, wins."""
    opened, response = open_frame(table, "A formula"), Formula(formula).response
    if y is not None:
        if response and response.derived:
            _refuse_untransformed(parse_expression(response.name), opened, y)
        return y
    if response is None:
        raise ValueError(f"The formula {formula!r} has no response. Write 'y ~ ...' or pass y.")
    if not response.derived:
        return opened.column(opened.position(response.name))
    values = cell_values(parse_expression(response.name).compute(opened.cells))
    return pd.Series(values, name=response.name, copy=False)  # The name says that it is done.


def _refuse_untransformed(response: Expression, table: Table, y: Any) -> None:
    """With ``np.log(price) ~ .``, a ``y`` may be the prices or their logarithms."""
    name = getattr(y, "name", None)
    if name == response.text:
        return
    given = read_column(y, "y")
    if all(column in table for column in response.variables):
        if same_cells(given, response.compute(table.cells)):
            return
        for column in response.variables:
            if same_cells(given, table.cells(column)):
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


def _is_unchanged(response: Expression, given: Cells) -> bool:
    """Whether both readings are the same, as for ``I(y > 0)`` and booleans."""
    if len(response.variables) > 1:
        return False
    if given.kind == "boolean":  # A condition's result, whatever it compares.
        return response.compute(lambda name: Cells("numeric", np.empty(0))).kind == "boolean"
    return same_cells(given, response.compute(lambda name: given))
