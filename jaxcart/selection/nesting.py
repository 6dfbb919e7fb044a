"""Keeping groups whole inside an estimator that splits the rows again."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection._search import BaseSearchCV  # All searches, the halving ones too.

from jaxcart.core.folds import Pair
from jaxcart.data import count_rows
from jaxcart.data.labels import read_labels
from jaxcart.selection.routing import is_routed
from jaxcart.training.folds import resolve_folds

_OPTIONS = "cv", "xval"
# These pass all their rows on, in order. By name, since importing them all would be slow.
_PASSING_ALL_ROWS = {
    "ColumnTransformer",
    "FeatureUnion",
    "FixedThresholdClassifier",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "OneVsRestClassifier",
    "OutputCodeClassifier",
    "Pipeline",
    "RFE",
    "SelectFromModel",
    "TransformedTargetRegressor",
    "VotingClassifier",
    "VotingRegressor",
}


@dataclass(frozen=True, eq=False, repr=False)
class Grouped:
    """A ``cv`` with its groups, for the length of one fit. It survives a wrapper's ``clone``."""

    cv: Any
    groups: Any
    stratify: bool
    random_state: int

    def groups_of(self, X: Any) -> Any:
        if count_rows(X) != count_rows(self.groups):
            raise _refusal("a step that changes the number of rows")
        return self.groups

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        if hasattr(self.cv, "split"):
            return self.cv.get_n_splits(X, y, self.groups)
        return min(self.cv or 5, len(read_labels(self.groups, "groups").values))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Pair]:
        groups = self.groups_of(X)
        if hasattr(self.cv, "split"):
            return self.cv.split(X, y, groups)
        stratify = self.stratify and y is not None and len(getattr(y, "shape", ())) < 2
        strata = read_labels(y).codes if stratify else groups
        options = {"stratify": stratify, "groups": groups, "random_state": self.random_state}
        return iter(resolve_folds(self.get_n_splits(), strata, **options))


def _refusal(wrapper: str) -> ValueError:
    return ValueError(
        f"Groups cannot stay whole in a search inside {wrapper}, which does not pass them on. Take "
        "that search out, and add its options to the grid of one around the whole model."
    )


@contextlib.contextmanager
def keeping_groups(model: Any, groups: Any) -> Iterator[None]:
    """Lend the groups to all within ``model`` that split rows, and take them back after the fit."""
    borrowers = [] if groups is None else list(_splitters(model))
    for owner, option, cv in borrowers:
        seed = getattr(owner, "random_state", None)
        stratify = option == "cv" and is_classifier(owner)
        setattr(owner, option, Grouped(cv, groups, stratify, seed if type(seed) is int else 0))
    try:
        yield
    finally:
        if borrowers:
            _take_back(model)


def _take_back(value: Any) -> None:
    """Also from the clones that wrappers have made."""
    if isinstance(value, list | tuple):
        for item in value:
            _take_back(item)
    elif isinstance(value, BaseEstimator):
        for name, own in list(vars(value).items()):
            if isinstance(own, Grouped):
                setattr(value, name, own.cv)
            else:
                _take_back(own)


def splits_rows(model: Any) -> bool:
    return next(_splitters(model), None) is not None


def _splitters(value: Any) -> Iterator[tuple[Any, str, Any]]:
    """The estimators that split all of these rows, each with that option and its value."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _splitters(item)
    if not isinstance(value, BaseEstimator) or type(value).__name__ == "FrozenEstimator":
        return
    options = value.get_params(deep=False)
    if hasattr(value, "_passes_groups_on"):
        yield from [] if is_routed(value, "groups") else [(value, "cv", value.cv)]
        return
    own = [name for name in _OPTIONS if name in options and _takes_groups(value, options, name)]
    inner = list(_splitters([options[name] for name in options if name not in _OPTIONS]))
    if not own and _PASSING_ALL_ROWS & {kind.__name__ for kind in type(value).__mro__}:
        yield from inner
    elif any(isinstance(owner, BaseSearchCV) for owner, *_ in inner):
        raise _refusal(type(value).__name__)
    elif own and not is_routed(value, "groups"):
        yield value, own[0], options[own[0]]


def _takes_groups(estimator: Any, options: dict[str, Any], name: str) -> bool:
    """Explicit splits are the user's word, and some estimators take no splitter."""
    cv = options[name]
    allowed = getattr(estimator, "_parameter_constraints", {}).get(name, ["cv_object"])
    leaves_one_out = options.get("store_cv_results") or options.get("alpha_per_target")  # RidgeCV.
    if "cv_object" not in allowed or leaves_one_out or isinstance(cv, str):
        return False
    is_count = (isinstance(cv, Integral) and cv != 0) or (cv is None and name == "cv")
    return is_count or hasattr(cv, "split")
