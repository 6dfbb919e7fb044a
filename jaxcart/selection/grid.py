"""Fitting candidates on folds: in batches where the estimator can, else one at a time."""

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from jaxcart.core.folds import Folds
from jaxcart.core.predictions import Predictions
from jaxcart.data import Dataset
from jaxcart.data.identity import as_classes, held_out_rows
from jaxcart.runtime.devices import fitting_on, resolve_device, spans_processes
from jaxcart.runtime.processes import refuse_across_processes
from jaxcart.selection.nesting import splits_rows
from jaxcart.selection.sample import Sample
from jaxcart.selection.scores import Fits, Scores
from jaxcart.selection.scoring import Scoring, predict, resolve_scoring
from jaxcart.training.request import FoldResult, Options, Request

_READING_OPTIONS = "formula", "categorical_features"  # These change the encoded data.


@dataclass(frozen=True)
class RunOptions:
    """What a run should keep, and how it should go."""

    train_scores: bool = False
    held_out: bool = False  # The predictions of a single candidate.
    refit: bool = False
    error_score: Any = "raise"
    n_jobs: int | None = None
    pre_dispatch: Any = "2*n_jobs"

    def __post_init__(self) -> None:
        if not (isinstance(self.error_score, Real) or self.error_score == "raise"):
            raise ValueError(f"error_score must be a number or 'raise', not {self.error_score!r}.")


class Grid:
    """An estimator's candidates, the data, the folds and the metrics: all but the fits."""

    def __init__(
        self,
        estimator: Any,
        candidates: Sequence[Options],
        sample: Sample,
        cv: Any,
        scoring: Any,
        random_state: Any,
        settings: RunOptions,
        loss_matrix: Any,
    ) -> None:
        self.estimator, self.candidates = estimator, candidates
        self.sample, self.settings = sample, settings
        self._datasets: dict[Hashable, Dataset] = {}
        self._finish: Callable[[Options], Any] | None = None

        _refuse_other_processes(estimator, candidates)
        ours = _can_batch(estimator) and not sample.fit_params and sample.score_params is None
        first = estimator._with(**candidates[0]) if ours else configure(estimator, candidates[0])
        self.task = sample.task(first)
        codes = classes = device = None
        if ours:
            _refuse_unknown_options(estimator, candidates)
            data = self._read(candidates[0])
            codes, classes = None if data.classes is None else data.y, data.classes
            device = resolve_device(first.device, data.X)
            if scoring is None:  # What `score` gives.
                scoring = "r2" if classes is None else "accuracy"
        elif self.task == "classification":
            codes, classes = sample.code_classes()
        self.labels, self.classes = classes, [] if classes is None else as_classes(classes)
        self.scoring = resolve_scoring(scoring, self.task, loss_matrix)
        self.batched = ours and len(self.scoring.names) == len(self.scoring.scorers)
        self.folds = sample.folds(
            cv, codes, self.classes, random_state, device if self.batched else None
        )

    def run(self, advance: Callable[[int], object]) -> Scores:
        """Score every candidate on every fold, calling ``advance`` with each number of fits."""
        scores = Scores(len(self.candidates), len(self.folds), advance)
        if self.batched:
            groups = self._groups(scores)
            for shared, members in groups:
                self._run_batch(shared, members, scores, self.settings.refit and len(groups) == 1)
        else:
            self._run_loop(range(len(self.candidates)), scores)
        scores.settle_failures(self.settings.error_score)
        for key in () if scores.test else self.scoring.scorers:  # No held-out row has weight.
            scores.test[key] = np.full(scores.shape, np.nan)
        return scores

    def refit(self, candidate: int) -> Any:
        """A new estimator with a candidate's options, fitted to all rows."""
        options = self.candidates[candidate]
        if self._finish is None or self._needs_groups(options):
            return self.sample.fit(configure(self.estimator, options))
        with fitting_on(options.get("device", self.estimator.device)):
            return self._finish(self._own_options(options))

    def _needs_groups(self, options: Options) -> bool:
        """Whether the refit has folds of its own, as a tree with ``xval`` does."""
        return self.sample.groups is not None and splits_rows(self.estimator._with(**options))

    def _read(self, options: Options) -> Dataset:
        reading = {name: options[name] for name in _READING_OPTIONS if name in options}
        if (key := _identity(reading)) not in self._datasets:
            reader = self.estimator._with(**reading)
            self._datasets[key] = reader._read(self.sample.X, self.sample.y, self.sample.weight)
        return self._datasets[key]

    def _own_options(self, options: Options) -> Options:
        return {name: options[name] for name in options if name in self.estimator._batch_options}

    def _groups(self, scores: Scores) -> list[tuple[Options, list[int]]]:
        """The valid candidates, by the options that a batch cannot vary."""
        groups: dict[Hashable, tuple[Options, list[int]]] = {}
        passed = set()
        for candidate, options in enumerate(self.candidates):
            model, own = self.estimator._with(**options), self._own_options(options)
            shared = {name: options[name] for name in options if name not in own}
            try:
                if (kind := (_identity(shared), *own)) in passed:  # It differs only in these.
                    model._check_values(own)
                else:
                    model._check_options()
                model._check_shared_options()
            except ValueError as error:
                self._fail([candidate], error, scores)
                continue
            passed.add(kind)
            groups.setdefault(kind[0], (shared, []))[1].append(candidate)
        return list(groups.values())

    def _run_batch(self, shared: Options, members: list[int], scores: Scores, refit: bool) -> None:
        needs, held_out = self.scoring.needs, self.settings.held_out
        request = Request(
            [self._own_options(self.candidates[candidate]) for candidate in members],
            self.folds,
            per_row=held_out or "rows" in needs,
            proba=bool(self.classes) and (held_out or bool(needs & {"proba", "ranking", "margin"})),
            train_scores=self.settings.train_scores,
            refit=refit,
            score=None if held_out else self.scoring.for_batches(self.classes),
        )
        numbers = np.array(members)

        def report(result: FoldResult) -> None:
            scores.add(self._score_batch(result, numbers[np.asarray(result.candidates)]))

        start = time.perf_counter()
        try:
            data, model = self._read(shared), configure(self.estimator, shared)
            with fitting_on(model.device):
                finish = model._fit_batch(data, request, report)
        except ValueError as error:
            return self._recover(members, error, scores)
        self._finish = finish if refit else None  # It holds on to the batch's memory.
        seconds = time.perf_counter() - start - scores.score_seconds[members].sum()
        scores.fit_seconds[members] = seconds / (len(members) * len(self.folds))

    def _score_batch(self, result: FoldResult, candidates: Any) -> Fits:
        def by_key(found: Any) -> dict[str, Any]:
            if isinstance(found, Predictions):
                found = self.scoring.for_batches(self.classes).to_host(found)
            return {} if found is None else dict(zip(self.scoring.names, found, strict=True))

        start = time.perf_counter()
        test, train = by_key(result.test), by_key(result.train)
        seconds = (time.perf_counter() - start) / len(candidates)
        held_out = jax.device_get(result.test) if self.settings.held_out else None
        return Fits(result.fold, candidates, test, train, 0.0, seconds, held_out)

    def _recover(self, members: list[int], error: ValueError, scores: Scores) -> None:
        """A batch fails as a whole. Unless all rows fail too, find the folds that are to blame."""
        if self.settings.error_score == "raise":
            raise error
        try:
            self.sample.fit(configure(self.estimator, self.candidates[members[0]]))
        except ValueError as cause:
            self._fail(members, cause, scores)
        else:
            self._run_loop(members, scores)

    def _fail(self, members: list[int], error: Exception, scores: Scores) -> None:
        if self.settings.error_score == "raise":
            raise error
        for fold in range(len(self.folds)):
            scores.add(Fits(fold, members, error=error))

    def _run_loop(self, members: Iterable[int], scores: Scores) -> None:
        job = _Job(self.sample, self.folds, self.scoring, self.classes, self.settings)
        tasks = (
            delayed(job.fit)(configure(self.estimator, self.candidates[candidate]), candidate, fold)
            for candidate in members
            for fold in np.flatnonzero(~scores.done[candidate]).tolist()
        )
        options = {"n_jobs": self.settings.n_jobs, "pre_dispatch": self.settings.pre_dispatch}
        for fits in Parallel(return_as="generator", **options)(tasks):
            scores.add(fits)


@dataclass(frozen=True)
class _Job:
    """All that one fit of the ordinary loop needs, in a form that other processes can receive."""

    sample: Sample
    folds: Folds
    scoring: Scoring
    classes: list[Any]
    settings: RunOptions

    def fit(self, model: Any, candidate: int, fold: int) -> Fits:
        try:
            with held_out_rows():
                return self._fit(model, candidate, fold)
        except Exception as error:
            if self.settings.error_score == "raise":
                raise
            # A traceback would keep the fold's rows alive.
            return Fits(fold, [candidate], error=error.with_traceback(None))

    def _fit(self, model: Any, candidate: int, fold: int) -> Fits:
        train, test = self.sample.split(model, self.folds, fold)
        start = time.perf_counter()
        train.fit(model)
        fitted = time.perf_counter()
        on_test = self.scoring.of_model(model, test, self.classes)
        seconds = fitted - start, time.perf_counter() - fitted
        on_train, held_out = {}, None
        if self.settings.train_scores:
            on_train = self.scoring.of_model(model, train, self.classes)
        if self.settings.held_out:
            method = "predict_proba" if self.classes and hasattr(model, "predict_proba") else None
            held_out, _ = predict(model, test, self.classes, method)
        return Fits(fold, [candidate], on_test, on_train, *seconds, held_out)


def configure(estimator: Any, options: Options) -> Any:
    """A new, unfitted estimator with some options changed. Options that are estimators are new."""
    fresh = {
        name: value if isinstance(value, jax.Device) else clone(value, safe=False)
        for name, value in options.items()
    }
    return clone(estimator).set_params(**fresh)


def _refuse_other_processes(estimator: Any, candidates: Sequence[Options]) -> None:
    """Each process would score its own rows only, and they could choose different winners."""
    own = estimator.get_params() if hasattr(estimator, "get_params") else {}
    if any(spans_processes(value) for options in (own, *candidates) for value in options.values()):
        refuse_across_processes(
            "A search or cross-validation",
            "Use a tree's xval option, or tune on the devices of one process and then fit on all.",
        )


def _refuse_unknown_options(estimator: Any, candidates: Sequence[Options]) -> None:
    known = {name for name in vars(estimator) if name == name.strip("_")}
    if unknown := set().union(*candidates) - known:
        raise ValueError(
            f"Invalid parameter {min(unknown)!r} for {type(estimator).__name__}. Valid parameters "
            f"are: {sorted(known)}."
        )


def _can_batch(estimator: Any) -> bool:
    """A subclass that changes how it fits, predicts or scores must be asked itself."""
    kind = type(estimator)
    return hasattr(kind, "_fit_batch") and all(
        getattr(kind, method).__module__.startswith("jaxcart.")
        for method in ("fit", "predict", "predict_proba", "score")
        if hasattr(kind, method)
    )


def _identity(options: Options) -> Hashable:
    """Equal for equal options. Lists, dicts and arrays count as equal only to themselves."""
    return frozenset(
        (name, type(value), value if value is None or np.isscalar(value) else id(value))
        for name, value in options.items()
    )
