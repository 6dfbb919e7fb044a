"""Checks of the options of trees and forests."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from jaxcart.estimators.base import check_choice, check_number, check_seed

_CHECKS: dict[str, Callable[[str, Any], None]] = {
    "cp": partial(check_number, low=0, also=[None]),
    "min_samples_split": partial(check_number, low=1, integer=True, also=[None]),
    "min_samples_leaf": partial(check_number, low=1, integer=True, also=[None]),
    "max_depth": partial(check_number, low=0, integer=True, also=[None]),
    "max_surrogates": partial(check_number, low=0, integer=True),
    "max_competitors": partial(check_number, low=0, integer=True),
    "use_surrogate": partial(check_choice, choices=[0, 1, 2]),
    "surrogate_style": partial(check_choice, choices=[0, 1]),
    "pruning": partial(check_choice, choices=["rpart", "exact", "impurity"]),
    "random_state": check_seed,
    "max_bins": partial(check_number, low=2, integer=True, also=["auto", None]),
}


def check_options(options: Mapping[str, Any], criteria: tuple[str, ...]) -> None:
    """Check those of the options that trees know, as far as that needs no data."""
    for name, value in options.items():
        if name in _CHECKS:
            _CHECKS[name](name, value)
        elif name == "criterion":
            check_choice(name, value, criteria)
