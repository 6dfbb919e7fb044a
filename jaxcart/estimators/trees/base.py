"""What trees and forests share: the checks of their options, and their importances."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from jaxcart.data import Dataset
from jaxcart.estimators.base import Estimator, check_choice, check_number, check_seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHECKS: dict[str, Callable[[str, Any], None]] = {
    "cp": partial(check_number, low=0, also=[None]),
    "min_samples_split": partial(check_number, low=1, integer=True, also=[None]),
    "min_samples_leaf": partial(check_number, low=1, integer=True, also=[None]),
    "max_depth": partial(check_number, low=0, integer=True, also=[None]),
    "max_surrogates": partial(check_number, low=0, integer=True),
    "max_competitors": partial(check_number, low=0, integer=True),
    "use_surrogate": partial(check_choice, choices=[0, 1, 2]),
    "surrogate_style": partial(check_choice, choices=[0, 1]),
    "missing": partial(check_choice, choices=["surrogate", "learn"]),
    "pruning": partial(check_choice, choices=["rpart", "exact", "impurity"]),
    "random_state": check_seed,
    "max_bins": partial(check_number, low=2, integer=True, also=["auto", None]),
}


class TreeModel(Estimator):
    _keep_narrow = True
    _criteria: ClassVar[tuple[str, ...]]

    feature_importances_: np.ndarray

    def _check_options(self) -> None:
        self._check_values(vars(self))

    def _check_values(self, options: Mapping[str, Any]) -> None:
        """As far as that needs no data."""
        for name, value in options.items():
            if name in _CHECKS:
                _CHECKS[name](name, value)
            elif name == "criterion":
                check_choice(name, value, self._criteria)

    def _adopt(self, data: Dataset, attributes: Mapping[str, Any]) -> Self:
        importances = data.schema.by_input(attributes["feature_importances_"])
        return super()._adopt(data, {**attributes, "feature_importances_": importances})

    def plot_importances(
        self, ax: "Axes | None" = None, *, max_features: int | None = 20
    ) -> "Axes":
        """Draw the largest ``feature_importances_`` as bars, and return the axes."""
        from jaxcart.display import plots

        self._check_fitted()
        names = self.schema_.inputs
        return plots.plot_importances(names, self.feature_importances_, ax, max_features)
