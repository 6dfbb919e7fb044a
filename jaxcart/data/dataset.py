"""Training data, read once into arrays that every fold and setting can share."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.data.columns import Column
from jaxcart.data.encoding import encode_training
from jaxcart.data.formulas.expressions import parse_expression
from jaxcart.data.formulas.response import formula_response, response_columns, response_expression
from jaxcart.data.formulas.sources import read_sources
from jaxcart.data.formulas.terms import Formula, ModelTerms
from jaxcart.data.identity import Level
from jaxcart.data.inference import infer_column
from jaxcart.data.schema import Schema, assemble
from jaxcart.data.tables import Table, are_numbered, open_frame, open_table, take_rows
from jaxcart.data.targets import live_rows, read_classes, read_target, read_weights
from jaxcart.runtime.modes import own_modes
from jaxcart.runtime.processes import SpreadMatrix

MAX_CLASSES = 10_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """Encoded training rows. The arrays may be the user's own, so never write to them.

    Attributes
    ----------
    X : array of shape (rows, features)
        Float32 or float64 (but see ``keep_narrow``), with NaN for missing values and categories as
        codes. Across processes it is a `SpreadMatrix`, and the other fields cover all their rows.
    y : array of shape (rows,)
        Int32 codes into ``classes``, or a float64 target.
    weight : ndarray of shape (rows,), or None
        Float64, on the host. Rows of weight 0 are kept, but shape neither classes nor levels.
    classes : ndarray or None
        The sorted labels.
    schema : Schema
    declared : dict
        By column, the order of all the categories that its dtype lists, with rows or without.
    """

    X: AnyArray
    y: AnyArray
    weight: np.ndarray | None
    classes: np.ndarray | None
    schema: Schema
    declared: dict[str, tuple[Level, ...]] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return len(self.X)

    def take(self, rows: np.ndarray) -> "Dataset":
        """Some rows, by position, with the same schema and classes."""
        X: Any = self.X.keep(rows) if isinstance(self.X, SpreadMatrix) else take_rows(self.X, rows)
        return replace(self, X=X, y=take_rows(self.y, rows), weight=take_rows(self.weight, rows))


def read_training(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    classify: bool,
    formula: str | None = None,
    categorical_features: Any = None,
    interactions: bool = False,
    keep_narrow: bool = False,
) -> Dataset:
    """Check and encode what was passed to ``fit``.

    ``interactions`` says whether the model is a linear one, whose formulas have ``a:b`` and
    ``y ~ 1``, and for which levels have no ranks. With ``keep_narrow``, a NumPy array of 8- or
    16-bit numbers is left as it is, for a model that converts a few rows at a time.
    """
    table = open_table(X) if formula is None else open_frame(X, "A formula")
    _refuse_empty(table)
    given = None
    if formula is None:
        terms = tuple((position,) for position in range(len(table.variables)))
        design = ModelTerms(table.variables, terms, intercept=True, derived=())
    else:
        design = Formula(formula).resolve(table)
        _check_terms(formula, design, interactions)
        table = table.reusing(
            name for own in design.derived for name in parse_expression(own).variables
        )
        if y is not None and not any(name in table for name in response_columns(formula)):
            given = table.names
        y = formula_response(formula, table.native, y)
    if y is None:
        raise ValueError(
            "This model requires y to be passed, but the target y is None. Pass y, or name the "
            "target in a formula such as formula='y ~ .'."
        )
    weight = read_weights(sample_weight, table.n_rows)
    live = live_rows(weight)
    with own_modes():
        if classify:
            target, classes = read_classes(y, table.n_rows, live)
            check_class_count(classes)
        else:
            target, classes = read_target(y, table.n_rows, live), None
        factors = _declared_factors(categorical_features, table)
        matrix, columns, declared = _read_features(
            table, design, factors, live, keep_narrow, keep_ranks=not interactions
        )
    if formula is None:
        named = table.named and not are_numbered(design.features)
        schema = Schema(columns, design.terms, named=named)
    else:
        columns = tuple(map(_boolean_as_factor, columns)) if interactions else columns
        sources = read_sources([*design.derived, *response_expression(formula)], table, live)
        schema = Schema(
            columns, design.terms, design.intercept, True, design.derived, sources, given
        )
    return Dataset(matrix, target, weight, classes, schema, declared)


def check_class_count(classes: np.ndarray) -> None:
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, but a classifier takes at most {MAX_CLASSES:,}. If "
            "it is a quantity, use a regressor; otherwise merge its rare classes."
        )


def _refuse_empty(table: Table) -> None:
    shape = table.n_rows, len(table.names)
    if not table.n_rows:
        raise ValueError(
            f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is required. Check "
            "the filter or split that made it."
        )
    if not table.variables:
        raise ValueError(
            f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def _check_terms(formula: str, design: ModelTerms, interactions: bool) -> None:
    if not design.features and not (interactions and design.intercept):
        raise ValueError(f"The formula {formula!r} leaves no features. Add at least one.")
    for term in design.terms:
        if len(term) > 1 and not interactions:
            names = [design.features[position] for position in term]
            raise ValueError(
                f"The formula has the interaction {':'.join(names)!r}, but trees find interactions "
                f"by themselves. Write {' + '.join(names)!r}."
            )


def _declared_factors(categorical_features: Any, table: Table) -> set[str]:
    """The names of the columns that were chosen by name, position or boolean mask."""
    if categorical_features is None:
        return set()
    chosen = np.atleast_1d(np.array(categorical_features, object)).tolist()
    if isinstance(categorical_features, set | frozenset):
        chosen = list(categorical_features)
    width = len(table.names)
    if len(chosen) == width and all(isinstance(entry, bool | np.bool_) for entry in chosen):
        return {name for name, entry in zip(table.names, chosen, strict=True) if entry}
    names = set()
    for entry in chosen:
        integer = isinstance(entry, int | np.integer) and not isinstance(entry, bool)
        if isinstance(entry, str) and entry in table:
            names.add(entry)
        elif integer and -width <= entry < width:
            names.add(table.names[entry])
        else:
            raise ValueError(
                f"categorical_features holds {entry!r}, which is not a column of X. Give column "
                f"names, positions from 0 to {width - 1}, or a mask of {width} booleans."
            )
    return names


def _is_narrow(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.itemsize < 4


def _read_features(
    table: Table,
    design: ModelTerms,
    factors: set[str],
    live: np.ndarray | None,
    keep_narrow: bool,
    keep_ranks: bool,
) -> tuple[AnyArray, tuple[Column, ...], dict[str, tuple[Level, ...]]]:
    names, declared = design.features, {}
    boolean = not table.named and table.native.dtype == bool
    columns = [Column(name, "boolean" if boolean else "numeric") for name in names]

    if keep_narrow and not factors and _is_narrow(table.native):
        return table.native, tuple(columns), {}

    def encode(position: int) -> np.ndarray:
        name = names[position]
        is_derived = name in design.derived
        cells = parse_expression(name).compute(table.cells) if is_derived else table.cells(name)
        if as_factor := name in factors:
            cells = cells.categories()
        if cells.declared:
            declared[name] = cells.levels
        column = infer_column(name, cells, live, as_factor=as_factor, keep_ranks=keep_ranks)
        columns[position] = column
        return encode_training(column, cells)

    special = [position for position, name in enumerate(names) if name in factors]
    return assemble(table, len(names), special, encode, narrow=True), tuple(columns), declared


def _boolean_as_factor(column: Column) -> Column:
    """As in R, where both levels have a coefficient in ``y ~ flag - 1``."""
    return replace(column, levels=(False, True)) if column.kind == "boolean" else column
