"""From a user's ``scoring`` to numbers: for a batch's predictions, or for one fitted model."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from jaxcart.core.predictions import Predictions, as_margins
from jaxcart.data.identity import as_classes
from jaxcart.data.labels import join_classes, read_labels
from jaxcart.data.messages import warn
from jaxcart.data.targets import find_classes, live_rows, read_numbers
from jaxcart.metrics.catalog import METRICS, NamedScores
from jaxcart.metrics.inputs import as_column
from jaxcart.selection.sample import Sample, Task, read_scored
from jaxcart.training.trees.settings import read_loss_matrix

# With two classes of which one is the number 1, scikit-learn takes that one for the positive.
_POSITIVE_IS_ONE = {"precision", "recall", "f1", "average_precision"}


@dataclass(frozen=True)
class Scoring:
    """Metrics by key: names from the catalog, or callables ``scorer(model, X, y)``."""

    scorers: Mapping[str, str | Callable[..., Any]]
    several: bool = False  # Else the only key is "score", as in scikit-learn.
    title: str = "score"  # What to call that one in tables.
    loss_matrix: Any = None  # For the metric "loss".

    @property
    def names(self) -> dict[str, str]:
        """The keys that are scored from the catalog, with their names there."""
        return {key: name for key, name in self.scorers.items() if isinstance(name, str)}

    @property
    def needs(self) -> set[str]:
        return {METRICS[name].needs for name in self.names.values()}

    def label(self, key: str) -> str:
        return self.title if key == "score" else key

    def goodness(self, key: str, scores: Any) -> Any:
        """Scores turned so that higher is better."""
        best = METRICS[self.names[key]].best if key in self.names else "highest"
        return scores if best == "highest" else -scores if best == "lowest" else -abs(scores)

    def for_batches(self, classes: list[Any]) -> NamedScores:
        """The catalog's metrics, in the order of `names`."""
        return self._named(list(self.names.values()), classes, len(classes))

    def _named(self, names: list[str], classes: list[Any], n_seen: int) -> NamedScores:
        positives = tuple(positive_of(name, classes) for name in names)
        loss = read_loss_matrix(self.loss_matrix, classes) if "loss" in names else None
        matrix = None if loss is None else tuple(map(tuple, loss.tolist()))
        return NamedScores(tuple(names), n_seen, positives, matrix)

    def of_model(self, model: Any, rows: Sample, classes: list[Any]) -> dict[str, float]:
        """Every metric of one fitted model. A scorer that returns a dict adds its own keys."""
        if rows.weight is not None and not rows.weight.any():
            return {}
        known = self._from_catalog(model, rows.present(), classes) if self.names else {}
        scores: dict[str, Any] = {}
        for key, scorer in self.scorers.items():
            value = known[key] if isinstance(scorer, str) else _call(scorer, key, model, rows)
            scores |= value if isinstance(value, dict) else {key: value}
        return {key: float(np.asarray(value).item()) for key, value in scores.items()}

    def _from_catalog(self, model: Any, rows: Sample, classes: list[Any]) -> dict[str, float]:
        # Probabilities saturate, so rows are ranked by the margin where there is one.
        margin = "decision_function" if hasattr(model, "decision_function") else "predict_proba"
        sources = {"proba": "predict_proba", "margin": margin}
        sources["ranking"] = margin if len(classes) == 2 else "predict_proba"
        methods: dict[str | None, dict[str, str]] = {}
        for key, name in self.names.items():
            methods.setdefault(sources.get(METRICS[name].needs), {})[key] = name
        scores: dict[str, float] = {}
        for method, names in methods.items():
            predictions, seen = predict(model, rows, classes, method)
            values = self._named(list(names.values()), classes, len(seen)).to_host(predictions)
            scores.update(zip(names, values, strict=True))
        return scores


@dataclass(frozen=True)
class Scorer:
    """A metric of the catalog as a scikit-learn scorer, for which greater is better."""

    name: str
    loss_matrix: Any = None

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        rows = read_scored(estimator, X, y, sample_weight)
        if rows.y is None:
            raise ValueError("score requires y to be passed, unless the model has a formula.")
        classes = as_classes(estimator.classes_) if METRICS[self.name].for_classes else []
        scoring = Scoring({"score": self.name}, loss_matrix=self.loss_matrix)
        return scoring.goodness("score", scoring.of_model(estimator, rows, classes)["score"])


def own_score(estimator: Any, X: Any, y: Any = None, **metadata: Any) -> float:
    """The scorer that asks the estimator."""
    return estimator.score(X, **metadata) if y is None else estimator.score(X, y, **metadata)


def resolve_scoring(scoring: Any, task: Task, loss_matrix: Any = None) -> Scoring:
    """Check ``scoring``: a name, a callable, or a list or dict of them. None asks the estimator."""
    resolved = _read_scoring(scoring, task)
    if "loss" in resolved.names.values() and loss_matrix is None:
        raise ValueError(
            "The metric 'loss' needs an estimator that has a loss_matrix, and in a comparison only "
            "one such matrix."
        )
    return replace(resolved, loss_matrix=loss_matrix)


def _read_scoring(scoring: Any, task: Task) -> Scoring:
    if scoring is None or isinstance(scoring, str) or callable(scoring):
        title = scoring if isinstance(scoring, str) else "score"
        return Scoring({"score": _resolve_scorer(scoring, task)}, title=title)
    if isinstance(scoring, list | tuple | set) and all(isinstance(name, str) for name in scoring):
        names = sorted(scoring) if isinstance(scoring, set) else scoring
        scoring = {name: name for name in names}
    if not (isinstance(scoring, Mapping) and scoring):
        raise ValueError(
            "scoring must be a metric's name, a list of names, a scorer(estimator, X, y), or a "
            f"dict of names and scorers, not {scoring!r}."
        )
    return Scoring({key: _resolve_scorer(value, task) for key, value in scoring.items()}, True)


def positive_of(name: str, classes: list[Any]) -> int | None:
    """The code of a metric's positive class; None unless there are two classes."""
    if len(classes) != 2:
        return None
    return 0 if name in _POSITIVE_IS_ONE and classes[0] == 1 else 1


def predict(
    model: Any, rows: Sample, classes: list[Any], method: str | None = None
) -> tuple[Predictions, list[Any]]:
    """A fitted model's predictions, with ``proba`` from ``method``; no classes means numbers.

    Also returns the classes that the codes refer to: those given, then any that are new.
    """
    weight = np.ones(rows.n_rows) if rows.weight is None else rows.weight
    live = live_rows(rows.weight)
    predicted = as_column(model.predict(rows.X), "The prediction")
    if not classes:
        return Predictions(read_numbers(rows.y, live=live), weight, predicted.to_numpy(float)), []

    actual = read_labels(as_column(rows.y, "y"), live=live).spelt_as(classes, "y")
    guessed = read_labels(predicted, "The prediction").spelt_as(classes, "The prediction")
    occurring = join_classes(classes, actual.values, guessed.values)
    seen = list(dict.fromkeys([*classes, *occurring]))
    proba = None if method is None else _class_scores(model, rows.X, method, seen)
    return Predictions(actual.among(seen), weight, guessed.among(seen), proba), seen


def _class_scores(model: Any, X: Any, method: str, classes: list[Any]) -> np.ndarray:
    """One column for each class, with 0 for those that the model has not seen."""
    if not hasattr(model, method):
        raise ValueError(
            f"{type(model).__name__} has no {method}, which this scoring needs. Choose a metric "
            "of predicted classes, such as 'accuracy'."
        )
    values = np.asarray(getattr(model, method)(X), float)
    scores = np.zeros((len(values), len(classes) + 1))
    columns = find_classes(model.classes_, classes, "classes_")
    scores[:, columns] = as_margins(values[:, None]) if values.ndim == 1 else values
    return scores[:, :-1]


def _resolve_scorer(scorer: Any, task: Task) -> str | Callable[..., Any]:
    if scorer is None:
        return own_score
    if callable(scorer):
        if inspect.isfunction(scorer) and str(scorer.__module__).startswith("sklearn.metrics"):
            raise ValueError(
                f"scoring got the metric function {scorer.__name__}, but needs a name or a "
                "scorer(estimator, X, y). Wrap it in sklearn.metrics.make_scorer."
            )
        return scorer
    if not isinstance(scorer, str):
        raise ValueError(f"A scorer must be a metric's name or a callable, not {scorer!r}.")
    if scorer in METRICS:
        wanted = "classification" if METRICS[scorer].for_classes else "regression"
        if task == wanted:
            return scorer
        if scorer not in get_scorer_names() or task == "regression":
            raise ValueError(
                f"scoring={scorer!r} is for {wanted} of one target, but this is "
                f"{task or 'neither, or y is missing'}. Choose another metric or estimator."
            )
    if scorer in get_scorer_names():
        return get_scorer(scorer)
    close = difflib.get_close_matches(scorer, [*METRICS, *get_scorer_names()], 3, 0.5)
    raise ValueError(
        f"There is no metric {scorer!r}. "
        + (f"Did you mean one of {close}?" if close else f"Some that exist: {list(METRICS)[:19]}.")
    )


def _call(scorer: Callable[..., Any], key: str, model: Any, rows: Sample) -> Any:
    if rows.score_params is not None:
        return scorer(model, *rows.arguments, **rows.score_params[key])
    if rows.weight is None:
        return scorer(model, *rows.arguments)
    function = getattr(scorer, "_score_func", scorer)  # What make_scorer wraps.
    parameters = inspect.signature(model.score if scorer is own_score else function).parameters
    passes_on = scorer is own_score and any(
        own.kind is own.VAR_KEYWORD for own in parameters.values()
    )
    if "sample_weight" in parameters or passes_on:
        return scorer(model, *rows.arguments, sample_weight=rows.weight)
    warn(f"The scorer {scorer} takes no sample_weight, so it is unweighted.")
    return scorer(model, *rows.present().arguments)
