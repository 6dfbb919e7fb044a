"""Keeping groups whole inside an estimator that splits the rows again."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn.base import is_classifier
from sklearn.model_selection._search import BaseSearchCV  # All searches, the halving ones too.

from jaxcart.core.folds import Pair
from jaxcart.data import count_rows
from jaxcart.data.labels import read_labels
from jaxcart.selection.routing import is_routed
from jaxcart.training.folds import resolve_folds

_ADVICE = (
    "Put jaxcart's GridSearchCV around it rather than inside, or turn on scikit-learn's metadata "
    "routing."
)


@dataclass(frozen=True, eq=False, repr=False)
class Grouped:
    """A ``cv`` with its groups, for the length of one fit. It reaches through any wrapper."""

    cv: Any
    groups: Any
    stratify: bool
    random_state: Any

    def groups_of(self, X: Any) -> Any:
        if count_rows(X) != count_rows(self.groups):
            raise ValueError(
                "Groups cannot stay whole in an inner cross-validation, since the estimator around "
                f"it passes on only some of the rows. {_ADVICE}"
            )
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


@contextlib.contextmanager
def keeping_groups(model: Any, groups: Any) -> Iterator[None]:
    """Lend the groups to all within ``model`` that split rows, and leave their options as found."""
    lent = [] if groups is None else list(_splitters(model))
    for owner, option, cv in lent:
        seed = getattr(owner, "random_state", None)
        stratify = option == "cv" and is_classifier(owner)
        setattr(owner, option, Grouped(cv, groups, stratify, seed or 0))
    try:
        yield
    finally:
        for owner, option, cv in lent:
            setattr(owner, option, cv)


def splits_rows(model: Any) -> bool:
    return next(_splitters(model), None) is not None


def _splitters(value: Any) -> Iterator[tuple[Any, str, Any]]:
    """The outermost estimators that split their rows, each with that option and its value."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _splitters(item)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        options = value.get_params(deep=False)
        option = next(
            (name for name in ("cv", "xval") if _takes_groups(value, options, name)), None
        )
        inner = _splitters([options[name] for name in options if name not in ("cv", "xval")])
        if option is None:
            yield from inner
            return
        passes_them_on = hasattr(value, "_passes_groups_on")
        if not passes_them_on and any(isinstance(owner, BaseSearchCV) for owner, *_ in inner):
            raise ValueError(
                f"Groups cannot stay whole in a search inside {type(value).__name__}, which does "
                f"not pass them on. {_ADVICE}"
            )
        if passes_them_on or not is_routed(value, "groups"):
            yield value, option, options[option]


def _takes_groups(estimator: Any, options: dict[str, Any], name: str) -> bool:
    """Explicit splits are the user's word, and some estimators take only a number of folds."""
    if name not in options:
        return False
    cv = options[name]
    if hasattr(estimator, "_passes_groups_on"):
        return not is_routed(estimator, "groups")
    allowed = getattr(estimator, "_parameter_constraints", {}).get(name, ["cv_object"])
    is_count = (isinstance(cv, Integral) and cv != 0) or (cv is None and name == "cv")
    return "cv_object" in allowed and (is_count or (hasattr(cv, "split") and type(cv) is not str))
