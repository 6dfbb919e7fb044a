"""What every estimator shares: option checks, reading input, and keeping a fit's result."""

import copy
import inspect
import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import jax
import joblib
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from jaxcart.core.arrays import AnyArray
from jaxcart.data import Dataset, Schema, formula_response, read_training, take_rows
from jaxcart.data.identity import as_levels
from jaxcart.data.labels import join_classes, read_labels
from jaxcart.data.pooling import pool
from jaxcart.data.targets import read_numbers, read_weights
from jaxcart.runtime.devices import (
    check_device,
    fitting_on,
    portable,
    refuse_forked_process,
    resolve_device,
    spans_processes,
)
from jaxcart.runtime.modes import downloading, own_modes
from jaxcart.runtime.processes import exchange, failing_together, refuse_across_processes
from jaxcart.training.sampling import check_class_weight


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Require one of a few values, which may be strings, integers, booleans or None."""
    plain = value.item() if isinstance(value, np.generic) else value
    if not any(type(plain) is type(choice) and plain == choice for choice in choices):
        allowed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {allowed}, but got {value!r}.")


def check_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    integer: bool = False,
    exclusive: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Require a finite number from ``low`` (above it if ``exclusive``) to ``high``.

    ``also`` lists what else is allowed, such as ``[None, "auto"]``.
    """
    if (value is None or isinstance(value, str)) and value in also:
        return
    if isinstance(value, Integral if integer else Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and low <= number <= high and not (exclusive and number == low):
            return
    bounds = [f"{'above' if exclusive else 'of at least'} {low}"] if low > -math.inf else []
    bounds += [f"{'at' if bounds else 'of at'} most {high}"] if high < math.inf else []
    wanted = f"{'an integer' if integer else 'a number'} {' and '.join(bounds)}".strip()
    raise ValueError(
        f"{name} must be {' or '.join([*map(repr, also), wanted])}, but got {value!r}."
    )


def check_seed(name: str, value: Any) -> None:
    if not isinstance(value, np.random.RandomState):
        check_number(name, value, 0, 2**32 - 1, integer=True, also=[None])


class Estimator(BaseEstimator):
    """A model that reads any table. Subclasses implement `_check_options` and `_fit`."""

    _interactions: ClassVar[bool] = False  # Whether formulas may hold `a:b`.
    _keep_narrow: ClassVar[bool] = False  # Whether `_fit` takes 8- and 16-bit arrays as they are.

    formula: str | None
    categorical_features: Any
    device: Any

    schema_: Schema
    n_features_in_: int
    feature_names_in_: np.ndarray

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_features)
            A pandas, polars or Arrow table, or a NumPy or JAX array.
        y : array-like of shape (n_rows,), optional
            The target. With a ``formula`` it is read from ``X`` unless given.
        sample_weight : array-like of shape (n_rows,), optional
            Non-negative weights. A row of weight 0 is absent.

        Returns
        -------
        self
        """
        with fitting_on(self.device):
            data = self._read_to_fit(X, y, sample_weight)
            return self._adopt(data, self._fit(data))

    def _check_options(self) -> None:
        """Raise ValueError for a bad option of the subclass's own."""

    def _fit(self, data: Dataset) -> dict[str, Any]:
        """Return the fitted attributes by name, and set none of them."""
        raise NotImplementedError

    def _check_shared_options(self) -> None:
        check_device(self.device)
        if not (self.formula is None or isinstance(self.formula, str)):
            raise ValueError(
                f"formula must be None or text such as 'y ~ a + b', but got {self.formula!r}."
            )

    def _read_to_fit(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        """Check the options, and encode the training data: across processes, that of them all."""
        if not spans_processes(self.device):
            self._check_options()
            return self._read(X, y, sample_weight)
        check_device(self.device)
        with failing_together():
            self._check_options()
            data = self._read(X, y, sample_weight)
            self._check_across_processes()
            options = self._fingerprints()
        first, *others = exchange(options)
        for name in first:
            if any(theirs.get(name) != first[name] for theirs in others):
                raise ValueError(f"The processes differ in {name}. Fit the same model in all.")
        return pool(data)

    def _fingerprints(self) -> dict[str, str]:
        """What all processes must have in common, or they would run different programs."""
        options = {"the estimator": type(self).__name__, **self.get_params(deep=False)}
        options["device"] = [member.id for member in self.device.devices.flat]
        return {name: joblib.hash(value) for name, value in options.items()}

    def _check_across_processes(self) -> None:
        """Refuse options under which the processes could not all take the same steps."""
        if not isinstance(seed := getattr(self, "random_state", 0), Integral):
            refuse_across_processes(f"random_state={seed!r}", "Give all the same integer.")

    def _read(self, X: Any, y: Any = None, sample_weight: Any = None) -> Dataset:
        """Check the options that all estimators share, and encode the training data."""
        self._check_shared_options()
        refuse_forked_process()
        return read_training(
            X,
            y,
            sample_weight,
            classify=isinstance(self, Classifier),
            formula=self.formula,
            categorical_features=self.categorical_features,
            interactions=self._interactions,
            keep_narrow=self._keep_narrow,
        )

    def _adopt(self, data: Dataset, attributes: Mapping[str, Any]) -> Self:
        """Replace the previous fit, if any, with these attributes and those that ``data`` gives."""
        fitted = {"schema_": data.schema, "n_features_in_": len(data.schema.inputs)}
        if data.schema.named:
            fitted["feature_names_in_"] = np.array(data.schema.inputs, object)
        if data.classes is not None:
            fitted["classes_"] = data.classes
        replace_fit(self, {**fitted, **attributes})
        return self

    def _with(self, /, **options: Any) -> Self:
        """A quick shallow copy with other options. A plain copy would lose a Device or a Mesh."""
        model = object.__new__(type(self))
        model.__dict__ = vars(self) | options
        return model

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _encode(self, X: Any, *, unseen: float = np.nan) -> AnyArray:
        """New rows as a matrix, with the code ``unseen`` for categories that are new."""
        self._check_fitted()
        if isinstance(X, jax.Array):
            refuse_forked_process()
        return self.schema_.encode(X, unseen=unseen, owner=type(self).__name__)

    def _prediction_device(self, matrix: AnyArray) -> Any:
        """Where to predict: ``device`` if this machine has it."""
        return resolve_device(self.device, matrix, required=False)

    @staticmethod
    def _output(values: AnyArray, matrix: AnyArray) -> AnyArray:
        """Results as a writable NumPy array or, for JAX input, on its device in its precision.

        Outside 64-bit mode a float64 JAX array fails in operations as plain as ``argmax``.
        """
        if not isinstance(matrix, jax.Array):
            return np.require(np.asarray(values), requirements="W")
        dtype = {"f": matrix.dtype, "i": np.dtype(np.int32)}.get(values.dtype.kind, values.dtype)
        with own_modes():
            return jax.device_put(values.astype(dtype), resolve_device(None, matrix))

    def _scored_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """The truth, predictions and weights of the rows that have weight."""
        prediction = np.asarray(self.predict(X))
        if self.formula is not None:
            y = formula_response(self.formula, X, y, self.schema_.sources)
        if y is None:
            raise ValueError("score requires y to be passed, unless the model has a formula.")
        weight = read_weights(sample_weight, len(prediction))
        if weight is None or weight.all() or len(y) != len(weight):
            return y, prediction, weight
        rows = np.flatnonzero(weight)
        return take_rows(y, rows), prediction[rows], weight[rows]

    def __sklearn_is_fitted__(self) -> bool:
        return "schema_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_clone__(self) -> Self:
        if portable(self.device) is self.device:
            return super().__sklearn_clone__()
        plain = copy.copy(self)  # A Device cannot be copied, so this holds its platform.
        return plain.__sklearn_clone__().set_params(device=self.device)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "device": portable(self.device)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Options that are newer than a pickle take their defaults."""
        options = inspect.signature(type(self)).parameters.values()
        defaults = {own.name: own.default for own in options if own.default is not own.empty}
        super().__setstate__(defaults | state)


def replace_fit(model: BaseEstimator, fitted: Mapping[str, Any]) -> None:
    """Swap all fitted attributes at once. They end in an underscore, private ones too."""
    old = {name for name in vars(model) if name.endswith("_") and not name.startswith("__")}
    kept = {name: value for name, value in vars(model).items() if name not in old}
    model.__dict__ = {**kept, **fitted}


class Classifier(ClassifierMixin, Estimator):
    """An estimator of classes, which it sees as codes into the sorted ``classes_``."""

    class_weight: Any
    downsample: float | None
    random_state: Any

    classes_: np.ndarray

    def _check_shared_options(self) -> None:
        super()._check_shared_options()
        check_class_weight(self.class_weight)
        check_number("downsample", self.downsample, 1, also=[None])
        check_seed("random_state", self.random_state)

    def _labels(self, codes: AnyArray, matrix: AnyArray) -> AnyArray:
        """The labels of class codes: a JAX array if the input was one and they are numbers."""
        if not isinstance(matrix, jax.Array) or self.classes_.dtype.kind not in "biuf":
            return self.classes_.take(np.asarray(codes))
        classes = self.classes_
        if classes.itemsize == 8:  # 32 bits, where they suffice, suit JAX in either mode.
            narrow = classes.astype(f"{classes.dtype.kind}4")
            classes = narrow if (narrow == classes).all() else classes
        with own_modes():
            labels = _look_up(classes, codes) if isinstance(codes, jax.Array) else classes[codes]
            return jax.device_put(labels, resolve_device(None, matrix))

    @downloading()
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy of `predict`. With a ``formula``, ``y`` is read from ``X`` unless given."""
        y, prediction, weight = self._scored_rows(X, y, sample_weight)
        classes = as_levels(self.classes_)
        truth = read_labels(y, n_rows=len(prediction)).spelt_as(classes, "y")
        join_classes(classes, truth.values)  # Refuses text beside numbers.
        is_right = truth.among(classes) == read_labels(prediction).among(classes)
        return float(np.average(is_right, weights=weight))


class Regressor(RegressorMixin, Estimator):
    """An estimator of numbers."""

    @downloading()
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The R² of `predict`. With a ``formula``, ``y`` is read from ``X`` unless given."""
        y, prediction, weight = self._scored_rows(X, y, sample_weight)
        truth = read_numbers(y, n_rows=len(prediction))
        return float(r2_score(truth, prediction, sample_weight=weight))


@jax.jit
def _look_up(table: jax.Array, codes: jax.Array) -> jax.Array:
    return table[codes]
