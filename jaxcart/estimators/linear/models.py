"""The public estimators."""

from dataclasses import dataclass
from typing import Any

from sklearn.utils import Tags

from jaxcart.core.arrays import AnyArray
from jaxcart.data import Dataset
from jaxcart.estimators.base import Classifier, Regressor, check_choice
from jaxcart.estimators.linear.base import LinearModel
from jaxcart.runtime.modes import own_modes
from jaxcart.training.linear.response import Response
from jaxcart.training.linear.weighting import Balance


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(Classifier, LinearModel):
    """Logit, probit and multinomial regression: R's ``glm``, and with a penalty ``glmnet``.

    It minimises the weighted mean of half the deviance plus
    ``alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) * |b|^2 / 2)``. Unlike scikit-learn's class of
    this name, it has no penalty by default.

    Parameters
    ----------
    link : {"logit", "probit"}, default="logit"
        Three or more classes are multinomial, and need ``"logit"``.
    alpha : float, default=0
        The strength of the penalty; glmnet's ``lambda``.
    l1_ratio : float, default=1
        1 is the lasso, 0 is ridge; glmnet's ``alpha``.
    standardize : bool, default=True
        Penalise the coefficients of columns scaled to unit standard deviation.
    fit_intercept : bool, default=True
    missing : {"error", "impute"}, default="error"
        ``"impute"`` replaces a missing number by the training rows' mean, and gives a missing
        level the factor's mean effect.
    max_iter : int, default=1000
    tol : float, default=1e-8
        The solver stops when the linear predictor is about this close to the optimum's.
        L-BFGS, which fits wide models, stops when no gradient is above this.
    class_weight : "balanced", dict or sequence, optional
        Multiplies the weight of each class's rows.
    downsample : float, optional
        Train on at most this many rows of each class per row of the rarest.
    formula : str, optional
        Such as ``"survived ~ sex * age + np.log(fare)"``. `fit` then takes one table.
    categorical_features : list of int or str, or mask, optional
        Columns of numbers that are codes of categories.
    device : "cpu", "gpu", "tpu", jax.Device or jax.sharding.Mesh, optional
    random_state : int, default=0
        Seeds ``downsample``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_columns) or (n_classes, n_columns)
        On the original scale; 0 for an aliased column. With two classes they describe the second.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    coef_names_ : ndarray of shape (n_columns,)
        The columns after dummy coding, named as in R.
    n_iter_ : int
    """

    link: str = "logit"
    class_weight: Any = None
    downsample: float | None = None
    random_state: Any = 0

    @property  # type: ignore[misc]
    def l1_ratio(self) -> float:
        """0 once fitted with no penalty, or scikit-learn's selectors would take it for a lasso."""
        return 0.0 if self.__sklearn_is_fitted__() and not self.alpha else self._l1_ratio

    @l1_ratio.setter
    def l1_ratio(self, value: float) -> None:
        self.__dict__["l1_ratio"] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options, as they were set."""
        return super().get_params(deep) | {"l1_ratio": self._l1_ratio}

    @own_modes()
    def decision_function(self, X: Any) -> AnyArray:
        """The linear predictor: of the second of two classes, else one column for each class."""
        links, matrix = self._links(X)
        return self._output(links[:, 0] if links.shape[1] == 1 else links, matrix)

    @own_modes()
    def predict(self, X: Any) -> AnyArray:
        """The most probable class of each row; the first of them in a tie."""
        links, matrix = self._links(X)
        return self._labels(self._fitted_target().decide(links), matrix)

    @own_modes()
    def predict_proba(self, X: Any) -> AnyArray:
        """Each class's probability, in the order of ``classes_``."""
        return self._probabilities(*self._links(X), log=False)

    @own_modes()
    def predict_log_proba(self, X: Any) -> AnyArray:
        """The logarithm of `predict_proba`, accurate also where that rounds to 0."""
        return self._probabilities(*self._links(X), log=True)

    def _probabilities(self, links: AnyArray, matrix: AnyArray, *, log: bool) -> AnyArray:
        return self._output(self._fitted_target().family.probabilities(links, log=log), matrix)

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("link", self.link, ["logit", "probit"])

    def _target(self, data: Dataset) -> Response:
        assert data.classes is not None
        if self.link == "probit" and len(data.classes) > 2:
            raise ValueError(
                "Only binary classification is supported with link='probit', but y has "
                f"{len(data.classes)} classes. Use link='logit' for a multinomial model."
            )
        return Response(self.link, len(data.classes))

    def _fitted_target(self) -> Response:
        return Response(self._statistics_.link, len(self.classes_))

    def _balance(self) -> Balance:
        return Balance(self.class_weight, self.downsample, self.random_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.link != "probit"
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegression(Regressor, LinearModel):
    """Least squares: R's ``lm``, and with a penalty the lasso, ridge and elastic net.

    It minimises half the weighted mean squared error plus
    ``alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) * |b|^2 / 2)``.

    Parameters
    ----------
    alpha : float, default=0
        The strength of the penalty; glmnet's ``lambda``, except that glmnet divides the ridge
        term by the target's standard deviation.
    l1_ratio : float, default=1
        1 is the lasso, 0 is ridge; glmnet's ``alpha``.
    standardize : bool, default=True
        Penalise the coefficients of columns scaled to unit standard deviation.
    fit_intercept : bool, default=True
    missing : {"error", "impute"}, default="error"
        ``"impute"`` replaces a missing number by the training rows' mean, and gives a missing
        level the factor's mean effect.
    max_iter : int, default=1000
    tol : float, default=1e-8
        The solver stops when predictions are about this close to the optimum's, in standard
        deviations of the target. L-BFGS, which fits wide models, stops when no gradient is above
        this.
    formula : str, optional
        Such as ``"np.log(price) ~ cut * carat"``. `fit` then takes one table.
    categorical_features : list of int or str, or mask, optional
        Columns of numbers that are codes of categories.
    device : "cpu", "gpu", "tpu", jax.Device or jax.sharding.Mesh, optional

    Attributes
    ----------
    coef_ : ndarray of shape (n_columns,)
        On the original scale; 0 for an aliased column.
    intercept_ : float
    coef_names_ : ndarray of shape (n_columns,)
        The columns after dummy coding, named as in R.
    n_iter_ : int
    """

    @own_modes()
    def predict(self, X: Any) -> AnyArray:
        """The fitted value of each row."""
        links, matrix = self._links(X)
        return self._output(links[:, 0], matrix)

    def _target(self, data: Dataset) -> Response:
        return Response("identity")
