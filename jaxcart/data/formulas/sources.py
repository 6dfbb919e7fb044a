"""The table's columns inside a formula's expressions, which are checked as bare ones are."""

from collections.abc import Iterable, Sequence

import numpy as np

from jaxcart.data.cells import Cells
from jaxcart.data.columns import Column
from jaxcart.data.encoding import conform
from jaxcart.data.formulas.expressions import Expression, parse_expression
from jaxcart.data.inference import infer_column
from jaxcart.data.tables import Table


def read_sources(
    expressions: Iterable[str], table: Table, live: np.ndarray | None = None
) -> tuple[Column, ...]:
    parsed = (own for own in map(parse_expression, expressions) if not own.only_makes_a_factor)
    names = dict.fromkeys(name for own in parsed for name in own.variables if name in table)
    return tuple(infer_column(name, table.cells(name), live, as_factor=True) for name in names)


def compute_new(
    expression: Expression, table: Table, sources: Sequence[Column], *, literal: bool = False
) -> Cells:
    """The expression on rows other than those that the ``sources`` describe."""
    known = {column.name: column for column in sources if column.name in expression.variables}

    def read(name: str) -> Cells:
        return conform(known[name], table.cells(name)) if name in known else table.cells(name)

    return expression.compute(read, literal=literal)
