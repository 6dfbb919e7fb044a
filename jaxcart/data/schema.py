"""The features of a fitted model, and the encoding of new rows to match them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.data.columns import Column
from jaxcart.data.encoding import as_floats, encode_column, replace_columns, stack
from jaxcart.data.formulas.expressions import parse_expression
from jaxcart.data.formulas.sources import compute_new
from jaxcart.data.messages import preview, warn
from jaxcart.data.tables import Table, are_numbered, open_frame, open_table
from jaxcart.runtime.modes import own_modes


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
        Whether the columns had names, beyond their numbers. If not, they are matched by position.
    derived : tuple of str, or None
        The names that are a formula's expressions, such as ``np.log(x)``. None without a formula.
    sources : tuple of Column
        The table's columns inside those expressions and the response. Format version 1 has none.
    given : tuple of str, or None
        The table's columns, if a formula's response came apart from it, as scikit-learn passes it.
    """

    columns: tuple[Column, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool = True
    named: bool = False
    derived: tuple[str, ...] | None = None
    sources: tuple[Column, ...] = ()
    given: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for expression in self.derived or ():  # It may come from a file.
            parse_expression(expression)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def inputs(self) -> tuple[str, ...]:
        """What ``feature_names_in_`` lists. scikit-learn's tools need the table's own columns."""
        return self.given or self.names

    def inputs_of_features(self) -> list[list[int]]:
        """For each feature, the positions in `inputs` of those that it is made from."""
        position = {name: number for number, name in enumerate(self.inputs)}
        derived = (self.derived or ()) if self.given else ()
        made_of = (parse_expression(n).variables if n in derived else [n] for n in self.names)
        return [[position[name] for name in names] for names in made_of]

    def by_input(self, amounts: np.ndarray) -> np.ndarray:
        """Each feature's amount, shared equally among its `inputs`."""
        if self.given is None:
            return amounts
        totals = np.zeros(len(self.given))
        for amount, inputs in zip(amounts, self.inputs_of_features(), strict=True):
            totals[inputs] += amount / len(inputs)
        return totals

    def encode(self, X: Any, *, unseen: float = np.nan, owner: str = "Schema") -> AnyArray:
        """Encode new rows as a float32 or float64 matrix, which for a JAX array is one too.

        Parameters
        ----------
        X : table or array
            A table's columns and categories are matched by name; other columns are ignored.
        unseen : float, default=NaN
            The code for a category that is not among a column's levels, which also warns. Pass -1
            to tell these from missing values.
        owner : str
            What messages call the model.
        """
        table = open_table(X) if self.derived is None else open_frame(X, "A formula")
        table = table.reusing(column.name for column in self.sources)
        names = self._names_in(table, owner)

        def encode(position: int) -> np.ndarray:
            if (name := names[position]) not in (self.derived or ()):
                cells = table.cells(name)
            elif (expression := parse_expression(name)).only_makes_a_factor:
                cells = table.cells(*expression.variables)
            else:
                cells = compute_new(expression, table, self.sources, literal=not self.sources)
            return encode_column(self.columns[position], cells, unseen)

        kinds = enumerate(column.kind for column in self.columns)
        special = [position for position, kind in kinds if kind not in ("numeric", "boolean")]
        return assemble(table, len(names), special, encode, narrow=False)

    def _names_in(self, table: Table, owner: str) -> Sequence[str]:
        """What the table calls each of our columns."""
        names = self.names
        if table.named and self._match_by_name(table, owner):
            derived = self.derived or ()
            if absent := [name for name in names if name not in table and name not in derived]:
                raise ValueError(
                    f"The table lacks {preview(absent)}, which {owner} was fitted with. Add each "
                    "such column, with missing values if it is unknown."
                )
            return names
        theirs = table.variables if len(table.variables) == len(names) else table.names
        if len(theirs) != len(names):
            raise ValueError(
                f"X has {len(theirs)} features, but {owner} is expecting {len(names)} features as "
                "input."
            )
        if self.named and not (all(map(str.isdigit, names)) or are_numbered(names)):
            problem = f"X does not have valid feature names, but {owner} was fitted with"
            warn(f"{problem} feature names.")
        elif table.named and not (all(map(str.isdigit, theirs)) or are_numbered(theirs)):
            problem = f"X has feature names, but {owner} was fitted without"
            warn(f"{problem} feature names.")
        return theirs

    def _match_by_name(self, table: Table, owner: str) -> bool:
        """Default numbers name nothing, but those that were moved or picked tell their origin."""
        if self.derived is not None:
            return True
        ours, theirs = are_numbered(self.names), are_numbered(table.variables)
        if not (ours or theirs):
            return self.named
        if ours and theirs:
            return False
        if not all(name in table for name in self.names):
            return all(map(str.isdigit, self.names + table.variables))
        if theirs and len(table.variables) == len(self.names):
            raise ValueError(
                f"{owner} was fitted on the columns {preview(self.names)}, and X has default "
                "column numbers, which may mean those or only positions. Pass X with its columns "
                "in that order, or as an array."
            )
        return True


def assemble(
    table: Table, width: int, special: list[int], encode: Callable[[int], np.ndarray], narrow: bool
) -> AnyArray:
    """Encode only the ``special`` columns of an array of numbers, and all of any other table."""
    if not table.named and (floats := as_floats(table.native)) is not None:
        return replace_columns(floats, {position: encode(position) for position in special})
    matrix = stack([encode(position) for position in range(width)], table.n_rows, narrow=narrow)
    if isinstance(table.native, jax.Array):
        with own_modes():
            return jax.device_put(matrix, table.native.sharding)
    return matrix
