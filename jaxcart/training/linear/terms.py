"""From a schema's terms to the columns of a design matrix, by R's rules."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from jaxcart.core.linear.design import NUMERIC, ONE, Coding
from jaxcart.data import Schema

MAX_DUMMY_COLUMNS = 10_000


@dataclass(frozen=True)
class Terms:
    """Every column that a model of some of the rows could have. Each model includes a subset.

    Parts follow the features in order: one for a number, one for each level of a factor. With
    interactions a last part, always 1, fills out the shorter products.
    """

    feature: np.ndarray  # [parts]
    level: np.ndarray  # [parts]
    products: np.ndarray  # [order, columns] The parts that each column multiplies.
    contrasted: np.ndarray  # [order, columns] Whether that part's factor drops its first level.

    @property
    def n_columns(self) -> int:
        return self.products.shape[1]

    @property
    def has_factors(self) -> bool:
        return bool((self.level >= 0).any())

    def coding(self, columns: np.ndarray | slice = slice(None)) -> Coding | None:
        """How to make these columns from the features; None if they are the features."""
        products = self.products[:, columns]
        if not np.array_equal(products, [np.arange(len(self.level))]):
            return Coding(self.feature, self.level, products)
        return None if (self.level == NUMERIC).all() else Coding(self.feature, self.level)

    def included(self, means: np.ndarray) -> np.ndarray:
        """A model's columns, given its parts' means: levels with rows, other than the first."""
        present = (self.level < 0) | (means > 0)
        before: np.ndarray = np.cumsum(present, axis=-1) - present
        first_part = np.arange(len(self.level)) - np.maximum(self.level, 0)
        reference = (self.level >= 0) & (before == before[..., first_part])
        dropped = ~present[..., self.products] | (reference[..., self.products] & self.contrasted)
        return ~dropped.any(axis=-2)

    def names(self, schema: Schema, columns: np.ndarray) -> list[str]:
        """R's names, such as ``sexmale`` and ``sexmale:age``."""

        def name(part: int, contrasted: bool) -> str:
            column, level = schema.columns[self.feature[part]], self.level[part]
            is_own_value = level == NUMERIC or (column.kind == "boolean" and contrasted)
            return column.name if is_own_value else f"{column.name}{column.levels[level]}"

        parts = np.stack([self.products, self.contrasted])[:, :, columns].T
        return [
            ":".join(name(part, flag) for part, flag in own if self.level[part] != ONE)
            for own in parts
        ]

    def order_of_inputs(self, schema: Schema, columns: np.ndarray) -> np.ndarray | slice:
        """The table's order, if scikit-learn's tools would pair these columns with the table's."""
        if len(self.products) > 1 or len(columns) != len(schema.given or ()):
            return slice(None)
        inputs = schema.inputs_of_features()
        firsts = [inputs[feature][0] for feature in self.feature[self.products[0, columns]]]
        return np.argsort(firsts, kind="stable") if firsts else slice(None)


def lay_out(schema: Schema, intercept: bool) -> Terms:
    _refuse_too_many_dummies(schema)
    feature: list[int] = []
    level: list[int] = []
    parts = []
    for position, column in enumerate(schema.columns):
        levels = range(len(column.levels)) if column.categorical else [NUMERIC]
        parts.append(range(len(level), len(level) + len(levels)))
        feature += [position] * len(levels)
        level += levels
    order = max(map(len, schema.terms), default=1)
    if order > 1:
        feature, level = [*feature, 0], [*level, ONE]

    products, contrasted = [], []
    for term, flags in zip(schema.terms, _contrasts(schema, intercept), strict=True):
        spare = order - len(term)
        for combination in itertools.product(*(parts[position] for position in reversed(term))):
            products.append([*reversed(combination), *[len(level) - 1] * spare])
            contrasted.append([*flags, *[False] * spare])
    return Terms(
        np.array(feature, np.int32),
        np.array(level, np.int32),
        np.array(products, np.int32).reshape(-1, order).T,
        np.array(contrasted, bool).reshape(-1, order).T,
    )


def _contrasts(schema: Schema, intercept: bool) -> list[list[bool]]:
    """A factor drops its first level where the rest of its term is within an earlier term.

    In a model with no intercept, the first factor keeps all its levels and takes that role.
    """
    flags: list[list[bool]] = []
    for index, term in enumerate(schema.terms):
        flags.append([])
        for position in term:
            rest = set(term) - {position}
            contrast = schema.columns[position].categorical and (
                not rest or any(rest.issubset(earlier) for earlier in schema.terms[:index])
            )
            if schema.columns[position].categorical and not intercept:
                contrast, intercept = False, True
            if contrast and rest and schema.columns[position].kind == "ordered":
                _require_margin(schema, index, position)
            flags[-1].append(contrast)
    return flags


def _require_margin(schema: Schema, index: int, ordered: int) -> None:
    """R gives an ordered factor other contrasts, which fit the same only beside their margin."""
    rest = set(schema.terms[index]) - {ordered}
    extras = (set(earlier) - rest for earlier in schema.terms[:index] if rest.issubset(earlier))
    if not any(all(schema.columns[other].categorical for other in extra) for extra in extras):
        margin, name = (
            ":".join(schema.names[other] for other in sorted(rest)),
            schema.names[ordered],
        )
        raise ValueError(
            f"The formula crosses the ordered factor {name!r} with {margin!r}, but lacks that term "
            f"itself, so the fit would depend on the contrasts. Add {margin!r}, or write C({name})."
        )


def _refuse_too_many_dummies(schema: Schema) -> None:
    widths = {
        term: math.prod(len(schema.columns[position].levels) or 1 for position in term)
        for term in schema.terms
    }
    if (total := sum(width for width in widths.values() if width > 1)) > MAX_DUMMY_COLUMNS:
        widest = max(widths, key=widths.__getitem__)
        name = ":".join(schema.names[position] for position in widest)
        raise ValueError(
            f"The factors need {total:,} dummy columns, {widths[widest]:,} of them for {name!r}, "
            f"but a linear model takes at most {MAX_DUMMY_COLUMNS:,}. Merge rare levels or leave "
            "that term out."
        )
