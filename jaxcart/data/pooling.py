"""Joining the data sets of several processes into the one that all their rows would make."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcart.data.columns import Column
from jaxcart.data.dataset import Dataset, check_class_count
from jaxcart.data.encoding import replace_columns
from jaxcart.data.identity import Level, in_order
from jaxcart.data.messages import preview
from jaxcart.data.schema import Schema
from jaxcart.runtime.processes import SpreadMatrix, exchange


def pool(own: Dataset) -> Dataset:
    """The features stay where they are, recoded. Targets and weights go to every process."""
    X = np.asarray(own.X)
    shares = exchange(replace(own, X=X[:0].copy(), y=np.asarray(own.y)))
    schema = _merge_schemas(shares)
    pairs = enumerate(zip(own.schema.columns, schema.columns, strict=True))
    recoded = {
        position: _recode(X[:, position], before, after)
        for position, (before, after) in pairs
        if before.levels != after.levels and not before.empty
    }
    X = X.astype(np.result_type(np.float32, *(share.X.dtype for share in shares)), copy=False)
    sizes = [len(share.y) for share in shares]
    matrix: Any = SpreadMatrix(np.asarray(replace_columns(X, recoded)), np.cumsum([0, *sizes]))
    weight = None
    if any(share.weight is not None for share in shares):
        weight = np.concatenate(
            [np.ones(len(share.y)) if share.weight is None else share.weight for share in shares]
        )
    y, classes = _merge_targets(shares)
    return Dataset(matrix, y, weight, classes, schema)


def _merge_targets(shares: Sequence[Dataset]) -> tuple[np.ndarray, np.ndarray | None]:
    known = [share.classes for share in shares if share.classes is not None]
    if not known:
        return np.concatenate([share.y for share in shares]), None
    if len({isinstance(classes[0], str) for classes in known}) > 1:
        raise ValueError(
            "y is text in some processes and numbers in others. Convert the labels to one type."
        )
    classes = np.unique(np.concatenate(known))
    check_class_count(classes)
    codes = [
        np.searchsorted(classes, own).astype(np.int32)[share.y]
        for own, share in zip(known, shares, strict=True)
    ]
    return np.concatenate(codes), classes


def _merge_schemas(shares: Sequence[Dataset]) -> Schema:
    schemas = [share.schema for share in shares]
    first = schemas[0]
    for process, schema in enumerate(schemas):
        if (schema.names, schema.named) != (first.names, first.named):
            raise ValueError(
                f"Process {process} has the features {preview(schema.names)}, but process 0 has "
                f"{preview(first.names)}. Give all the same columns, in the same order."
            )

    def merge(columns: Sequence[Column]) -> Column:
        pairs = zip(shares, columns, strict=True)
        orders = {share.declared.get(column.name) for share, column in pairs if not column.empty}
        return _merge_columns(columns, orders.pop() if len(orders) == 1 else None)

    columns = zip(*(schema.columns for schema in schemas), strict=True)
    sources = zip(*(schema.sources for schema in schemas), strict=True)
    return replace(first, columns=tuple(map(merge, columns)), sources=tuple(map(merge, sources)))


def _merge_columns(columns: Sequence[Column], declared: tuple[Level, ...] | None) -> Column:
    """A column with no value in one process takes its kind from the others."""
    first, *others = [column for column in columns if not column.empty] or columns
    if all(column == first for column in others):
        return first
    if declared is None and any(column.kind != "factor" for column in (first, *others)):
        kinds = ", ".join(column.kind + " with a time zone" * column.utc for column in columns)
        raise ValueError(
            f"Column {first.name!r} differs between the processes, which read it as: {kinds}. "
            "Give it one dtype in all of them and, if it is ordered, the same categories."
        )
    levels = {level for column in columns for level in column.levels}
    order = declared or in_order(levels)
    return replace(first, levels=tuple(level for level in order if level in levels))


def _recode(values: np.ndarray, before: Column, after: Column) -> np.ndarray:
    codes = np.array([*(after.index.exact[level] for level in before.levels), np.nan])
    return codes[np.nan_to_num(values, nan=-1).astype(np.intp)]
