"""The features of a fitted model, and the encoding of new rows to match them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.data.cells import Cells
from jaxcart.data.columns import Column
from jaxcart.data.encoding import as_floats, encode_column, replace_columns, stack
from jaxcart.data.expressions import evaluate, parse_expression
from jaxcart.data.tables import Table, open_frame, open_table, preview


@dataclass(frozen=True)
class Schema:
    """What a model was fitted on.

    Attributes
    ----------
    columns : tuple of Column
        One for each column of the encoded matrix.
    terms : tuple of tuple of int
        Each term as positions in ``columns``: ``a:b`` is ``(0, 1)``. Without a formula, each
        column is a term.
    intercept : bool
        False if the formula removes the intercept.
    named : bool
        Whether the names came from a table. If not, columns are matched by position.
    derived : tuple of str, or None
        The names that are a formula's expressions, such as ``np.log(x)``. None without a formula.
    """

    columns: tuple[Column, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool = True
    named: bool = False
    derived: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for expression in self.derived or ():  # It may come from a file.
            parse_expression(expression)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def encode(self, X: Any, *, unseen: float = np.nan, owner: str = "Schema") -> AnyArray:
        """Encode new rows as a float32 or float64 matrix, which for a JAX array is one too.

        Parameters
        ----------
        X : table or array
            A table's columns and categories are matched by name; other columns are ignored.
        unseen : float, default=NaN
            The code for a category that is not among a column's levels. Pass -1 to tell these
            from missing values.
        owner : str
            What messages call the model.
        """
        table = open_table(X) if self.derived is None else open_frame(X, "A formula")
        names = self._source_names(table, owner)

        def encode(position: int) -> np.ndarray:
            cells = feature_cells(table, names[position], self.derived)
            return encode_column(self.columns[position], cells, unseen)

        kinds = enumerate(column.kind for column in self.columns)
        special = [position for position, kind in kinds if kind not in ("numeric", "boolean")]
        return assemble(table, len(names), special, encode, narrow=False)

    def _source_names(self, table: Table, owner: str) -> tuple[str, ...]:
        """What the table calls each of our columns."""
        if self.named and table.named:
            derived = self.derived or ()
            if absent := [name for name in self.names if name not in table and name not in derived]:
                raise ValueError(
                    f"The table lacks {preview(absent)}, which {owner} was fitted with. Add each "
                    "such column, with missing values if it is unknown."
                )
            return self.names
        if len(table.names) != len(self.columns):
            raise ValueError(
                f"X has {len(table.names)} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        given = self.names if self.named else table.names
        if self.named != table.named and not all(map(str.isdigit, given)):
            warnings.warn(
                f"X does not have valid feature names, but {owner} was fitted with feature names."
                if self.named
                else f"X has feature names, but {owner} was fitted without feature names.",
                stacklevel=5,
            )
        return table.names


def feature_cells(table: Table, name: str, derived: tuple[str, ...] | None) -> Cells:
    return evaluate(name, table) if derived and name in derived else table.cells(name)


def assemble(
    table: Table, width: int, special: list[int], encode: Callable[[int], np.ndarray], narrow: bool
) -> AnyArray:
    """Encode only the ``special`` columns of an array of numbers, and all of any other table."""
    if not table.named and (floats := as_floats(table.native)) is not None:
        return replace_columns(floats, {position: encode(position) for position in special})
    matrix = stack([encode(position) for position in range(width)], table.n_rows, narrow=narrow)
    if isinstance(table.native, jax.Array):
        with jax.enable_x64(True):
            return jax.device_put(matrix, table.native.sharding)
    return matrix
