"""Which candidate wins: the best, or the simplest that is about as good."""

from collections.abc import Callable, Sequence
from math import inf
from numbers import Real
from typing import Any

import numpy as np

from jaxcart.data.messages import warn
from jaxcart.selection.scores import summarize
from jaxcart.training.request import Options

# For each option: +1 if larger values make a more complex model, -1 if a simpler one, and the
# value that None stands for. Where several options vary, the earlier one here decides.
_COMPLEXITY = {
    "cp": (-1, -inf),
    "ccp_alpha": (-1, 0),
    "alpha": (-1, 0),
    "C": (+1, inf),
    "max_depth": (+1, inf),
    "max_leaf_nodes": (+1, inf),
    "min_samples_leaf": (-1, 7),
    "min_samples_split": (-1, 20),
    "n_estimators": (+1, inf),
    "n_neighbors": (-1, 0),
    "l1_ratio": (-1, 0),
}

_ROUNDING = 1e-10  # Means that differ by this share of the scores are tied.


def choose(
    scores: np.ndarray,
    goodness: Callable[[np.ndarray], np.ndarray],
    estimator: Any,
    candidates: Sequence[Options],
    *,
    one_se: bool,
) -> int | None:
    """The winning row of ``scores`` [candidates, folds]; None if no candidate can be judged.

    A fold where the score is undefined for everyone is ignored. A candidate that is undefined on
    any other fold cannot win.
    """
    defined = np.isfinite(scores)
    folds = defined.any(0)
    eligible = np.flatnonzero(defined[:, folds].all(1) & folds.any())
    if not len(eligible):
        return None
    scores = scores[eligible][:, folds]
    summary = summarize(scores)
    merit = goodness(summary["mean"])
    best = merit.argmax()
    rounding = _ROUNDING * abs(scores[best]).max()
    margin = rounding + (np.nan_to_num(summary["std_error"][best]) if one_se else 0)

    close = np.flatnonzero(merit >= merit[best] - margin)
    simplest = close[_simplest(estimator, [candidates[i] for i in eligible[close]])]
    first_best = np.argmax(merit[simplest] >= merit[simplest].max() - rounding)
    return int(eligible[simplest[first_best]])


def warn_if_all_tie(scores: np.ndarray, estimator: Any, candidates: Sequence[Options]) -> None:
    """``scores`` are [candidates, folds]."""
    tied = np.isclose(scores, scores[0], rtol=_ROUNDING, atol=0, equal_nan=True)
    if len(scores) < 2 or not tied.all() or np.isnan(scores).all():
        return
    varied = sorted(set().union(*candidates))
    advice = "Try a wider grid."
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "cp" and name not in varied and value:
            advice = f"{name}={value} may prune them all alike: add it to the grid, or set cp=None."
    warn(
        f"The grid changes nothing: all {len(scores)} candidates tie in every fold, so the choice "
        f"says nothing about {', '.join(varied)}. {advice}",
    )


def _simplest(estimator: Any, candidates: Sequence[Options]) -> list[int]:
    """The positions of the simplest candidates."""
    names = set().union(*candidates)
    complete = all(len(options) == len(names) for options in candidates)
    defaults = {} if complete else estimator.get_params()
    deciding = [
        (name, *_COMPLEXITY[option])
        for option in _COMPLEXITY
        for name in sorted(names)
        if name.rpartition("__")[2] == option
    ]

    def complexity(value: Any, direction: float, none: float) -> float:
        value = none if value is None else value
        return direction * float(value) if isinstance(value, Real) else inf

    keys = [
        [complexity(options.get(name, defaults.get(name)), *rule) for name, *rule in deciding]
        for options in candidates
    ]
    lowest = min(keys)
    return [position for position, key in enumerate(keys) if key == lowest]
