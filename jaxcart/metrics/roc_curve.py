"""`roc`: the curve, its area with DeLong's interval, and the paired test of two curves.

DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44, 837-845.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from jaxcart.core.metrics import auc_from_leads
from jaxcart.display.tables import Block, Report, Title
from jaxcart.metrics import inputs
from jaxcart.runtime.modes import downloading

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class RocTest(Report):
    """DeLong's test that two AUCs on the same rows are equal.

    Attributes
    ----------
    aucs : tuple of two floats
    difference : float
        The first AUC minus the second, with its ``std_error`` and 95% interval ``ci``.
    statistic, p_value : float
        The z statistic and its two-sided p-value.
    """

    pos_label: Any
    aucs: tuple[float, float]
    difference: float
    std_error: float
    ci: tuple[float, float]
    statistic: float
    p_value: float

    def _blocks(self) -> Iterator[Block]:
        yield Title("DeLong's test of two paired ROC curves")
        yield (
            f"Positive class: {self.pos_label}\n"
            f"AUC: {self.aucs[0]:.4f} against {self.aucs[1]:.4f}\n"
            f"Difference: {self.difference:.4f} (95% interval {self.ci[0]:.4f} to {self.ci[1]:.4f})"
            f"\nz = {self.statistic:.4g}, p = {self.p_value:.4g}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Roc(Report):
    """What `roc` returns.

    Attributes
    ----------
    pos_label : object
        The positive class.
    auc : float
        The area under the curve.
    curve : DataFrame
        ``threshold``, ``specificity`` and ``sensitivity``. Thresholds lie midway between scores.
    is_positive, placements : arrays of shape (n_rows,)
        Each row's class, and the share of the other class that it is rightly ranked against.
    """

    pos_label: Any
    auc: float
    curve: pd.DataFrame
    is_positive: np.ndarray
    placements: np.ndarray

    @property
    def variance(self) -> float:
        """DeLong's variance of the AUC; NaN if a class has only one row."""
        return _delong_variance(self.placements, self.is_positive)

    @property
    def ci(self) -> tuple[float, float]:
        """DeLong's 95% interval for the AUC."""
        return self.interval()

    @property
    def best_threshold(self) -> float:
        """The threshold with the highest sum of sensitivity and specificity; of ties the lowest."""
        return float(self.best()["threshold"].iloc[0])

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """DeLong's interval for the AUC at a confidence level, cut to [0, 1]."""
        low, high = np.clip(_normal_interval(self.auc, self.variance**0.5, level), 0, 1)
        return float(low), float(high)

    def best(self, method: str = "youden") -> pd.DataFrame:
        """The best points of the curve; more than one if they tie.

        ``"youden"`` maximises sensitivity plus specificity, and ``"closest_topleft"`` is nearest
        to the perfect classifier.
        """
        powers = {"youden": 1, "closest_topleft": 2}
        if method not in powers:
            raise ValueError(f"method must be one of {list(powers)}, not {method!r}.")
        errors = 1 - self.curve[["specificity", "sensitivity"]].to_numpy()
        loss = (errors ** powers[method]).sum(1)
        return self.curve[loss <= loss.min() + 1e-14].reset_index(drop=True)

    def test(self, other: "Roc") -> RocTest:
        """Test whether another curve of the same rows has the same AUC (pROC's ``roc.test``)."""
        if not np.array_equal(self.is_positive, other.is_positive):
            raise ValueError(
                "A paired test needs two curves of the same rows, in the same order, with the "
                "same positive class."
            )
        difference = self.auc - other.auc
        std_error = _delong_variance(self.placements - other.placements, self.is_positive) ** 0.5
        with np.errstate(divide="ignore"):
            z = float(np.divide(difference, std_error)) if difference else 0.0
        ci = _normal_interval(difference, std_error, 0.95)
        p_value = float(2 * special.ndtr(-abs(z)))
        return RocTest(self.pos_label, (self.auc, other.auc), difference, std_error, ci, z, p_value)

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Draw the curve with its best threshold. Pass the returned axes on to add more curves."""
        from jaxcart.display import plots

        return plots.plot_roc(self.curve, self.best_threshold, self.auc, self.pos_label, label, ax)

    def _blocks(self) -> Iterator[Block]:
        low, high = self.ci
        yield Title(f"ROC curve of {len(self.is_positive):,} rows")
        yield (
            f"Positive class: {self.pos_label} ({self.is_positive.sum():,} rows)\n"
            f"AUC: {self.auc:.4f} (DeLong's 95% interval {low:.4f} to {high:.4f})"
        )
        yield Title("Best threshold (Youden)")
        yield self.best().head()


@downloading()
def roc(y: Any, score: Any, *, pos_label: Any = None) -> Roc:
    """The receiver operating characteristic of a score.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        The true classes.
    score : array-like of shape (n_rows,) or (n_rows, n_classes)
        Higher for the positive class, on any scale; the direction is never flipped. Of the
        columns of ``predict_proba``, that of the positive class is used: in a table, by its name.
    pos_label : optional
        The positive class: of two, by default the last sorted one. Of many, it must be given, and
        is set against all the rest.

    Returns
    -------
    Roc
    """
    labels = inputs.code_labels(inputs.as_column(y, "y"), "y")
    columns = inputs.as_columns(score, "score", len(labels.codes))
    labels, names = inputs.name_columns(score, labels, "score") or (labels, None)
    classes = list(dict.fromkeys(labels.values))
    if len(classes) == 1:
        raise ValueError(f"A ROC curve needs rows of two classes, but y is always {classes[0]!r}.")
    if len(classes) > 2 and pos_label is None:
        raise ValueError(f"y has {len(classes)} classes: name the positive one with pos_label.")
    positive = inputs.positive_code(classes, pos_label)
    is_positive = labels.among(classes) == positive
    if len(columns) not in (1, len(names or classes)):
        raise ValueError(
            f"score must have one value per row or a column for each of the classes "
            f"{classes[:20]}, but has {len(columns)} columns. Name them: "
            "pd.DataFrame(score, columns=model.classes_)."
        )
    inputs.check_lone_column(score, classes, classes[positive], "score")
    place = (names or classes).index(classes[positive]) if len(columns) > 1 else 0
    values = inputs.read_scores(columns[place], "score")

    levels, level = np.unique(values, return_inverse=True)
    counts = np.bincount(2 * level + is_positive, minlength=2 * len(levels))
    below = np.cumulative_sum(counts.reshape(-1, 2), axis=0, include_initial=True)
    specificity, sensitivity = below[:, 0] / below[-1, 0], 1 - below[:, 1] / below[-1, 1]
    curve = pd.DataFrame(
        {"threshold": _thresholds(levels), "specificity": specificity, "sensitivity": sensitivity}
    )
    rates = np.c_[sensitivity, specificity]
    placements = ((rates[:-1] + rates[1:]) / 2).ravel()[2 * level + is_positive]
    negatives = below[:, 0]
    lead = negatives[:-1] - (negatives[-1] - negatives[1:])
    auc = auc_from_leads(lead, counts[1::2].astype(float), negatives[-1])
    return Roc(classes[positive], float(auc), curve, is_positive, placements)


def _thresholds(levels: np.ndarray) -> np.ndarray:
    lower, upper = levels[:-1], levels[1:]
    with np.errstate(invalid="ignore"):
        middle = lower / 2 + upper / 2
    # Between neighbouring floats the middle rounds to one of them, and must not be the lower.
    return np.r_[-np.inf, np.where(middle > lower, middle, upper), np.inf]


def _delong_variance(placements: np.ndarray, is_positive: np.ndarray) -> float:
    sides = placements[is_positive], placements[~is_positive]
    return float(sum(side.var(ddof=1) / len(side) if len(side) > 1 else np.nan for side in sides))


def _normal_interval(estimate: float, std_error: float, level: float) -> tuple[float, float]:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}.")
    margin = float(special.ndtri(0.5 + level / 2)) * std_error
    return estimate - margin, estimate + margin
