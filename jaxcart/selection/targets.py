"""Separating the target from the features when formula and plain models share a table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxcart.data import drop_columns, formula_response, response_columns, split_target
from jaxcart.data.tables import is_frame, open_table
from jaxcart.selection.sample import Sample, formulas_of, read_sample, same_values, shared_response


@dataclass(frozen=True)
class SharedRows:
    """Rows for several models, and the columns that hold their target or are part of it."""

    sample: Sample
    withheld: frozenset[str]

    def for_model(self, model: Any) -> Sample:
        """The rows without the target."""
        # A response such as I(cost / area) leaves `area` to its formula, which may use it.
        made_of_several = all(f and len(response_columns(f)) > 1 for f in formulas_of(model))
        if made_of_several or not (self.withheld and is_frame(self.sample.X)):
            return self.sample
        return replace(self.sample, X=drop_columns(self.sample.X, self.withheld))


def share_rows(
    models: Mapping[Any, Any], X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> SharedRows:
    """Find the target: ``y`` is its values, a column's name, or None for the formulas' response."""
    distinct = dict.fromkeys(formula for model in models.values() for formula in formulas_of(model))
    formulas = [formula for formula in distinct if formula and response_columns(formula)]
    withheld = {name for formula in formulas for name in response_columns(formula)}
    if y is None and not formulas:
        raise ValueError(
            "The target is missing. Pass y as values or as a column's name, or give a model a "
            "formula such as 'y ~ .'."
        )
    if isinstance(y, str):
        withheld.add(y)
        y = shared_response(formulas, X, split_target(X, y)[1])
    elif y is None:
        y = shared_response(formulas, X)
    else:
        for formula in formulas:
            formula_response(formula, X, y)  # Refuses y = price beside np.log(price) ~ .
        name = getattr(y, "name", None)
        if isinstance(name, str) and is_frame(X) and name in open_table(X):
            withheld |= {name} if same_values(split_target(X, name)[1], y) else set()
    return SharedRows(read_sample(X, y, sample_weight, groups), frozenset(withheld))


def share_test_rows(models: Mapping[Any, Any], test: Any, y: Any, train: SharedRows) -> SharedRows:
    """The test rows: a pair ``(X, y)``, or a table if ``y`` was a name or came from formulas."""
    if isinstance(test, tuple | list) and len(test) == 2:
        return SharedRows(read_sample(*test), train.withheld)
    if not (is_frame(test) and (y is None or isinstance(y, str))):
        raise ValueError(
            "test must be a pair (X_test, y_test), or a table that holds the target's column when "
            "y is that column's name."
        )
    return share_rows(models, test, y)
