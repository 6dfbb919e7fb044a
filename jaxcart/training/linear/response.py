"""What a model predicts, and which of the classes its own rows have."""

from dataclasses import dataclass

import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.core.linear.families import Family, Gaussian, Logit, Multinomial, Probit
from jaxcart.data import Dataset


@dataclass(frozen=True)
class Response:
    """What a model predicts."""

    link: str  # "identity", "logit" or "probit".
    n_classes: int = 0

    @property
    def family(self) -> Family:
        if self.n_classes > 2:
            return Multinomial(self.n_classes)
        return {"identity": Gaussian, "logit": Logit, "probit": Probit}[self.link]()

    def family_of(self, present: np.ndarray) -> Family:
        """That of a fit to the classes that are ``present``."""
        return Response(self.link, int(present.sum())).family

    def decide(self, links: AnyArray) -> AnyArray:
        """Predictions from ``[..., outputs]``: numbers, or class codes with ties to the first."""
        if not self.n_classes:
            return links[..., 0]
        return (links[..., 0] > 0).astype(np.int32) if self.n_classes == 2 else links.argmax(-1)

    def publish(self, coefficients: np.ndarray, present: np.ndarray, penalised: bool) -> np.ndarray:
        """``[..., outputs, terms]`` for all classes, from a fit to those that were ``present``."""
        if not self.n_classes:
            return coefficients
        if self.n_classes > 2:
            if present.sum() == 2:
                coefficients = np.concatenate([-coefficients, coefficients], axis=-2) / 2
            centre = coefficients.mean(axis=-2, keepdims=True)
            centre[..., 1:] *= not penalised  # A penalty has settled the slopes already.
            fitted = coefficients - centre
            coefficients = np.zeros((*fitted.shape[:-2], self.n_classes, fitted.shape[-1]))
            coefficients[..., ~present, 0] = -np.inf
            coefficients[..., present, :] = fitted
        # Balanced classes under a heavy penalty tie; rounding must not pick the winner.
        tied = np.abs(coefficients) < 1e-12
        tied[..., 1:] = False
        return np.where(tied, 0.0, coefficients)


def classes_present(data: Dataset, weight: np.ndarray | None, subject: str = "y") -> np.ndarray:
    """Which classes have weight, of which there must be two. None: all rows, as they were read."""
    if data.classes is None:
        if weight is not None and not weight.any():
            raise ValueError(f"{subject} has no rows of positive weight. Use fewer folds.")
        return np.zeros(0, bool)
    present = np.ones(len(data.classes), bool)
    if weight is not None:
        present = np.bincount(np.asarray(data.y), weight, len(present)) > 0
    if present.sum() < 2:
        raise ValueError(
            f"{subject} has rows of at most one class, {data.classes[present].tolist()}, but "
            "logistic regression needs two. Add rows of another class, with positive weight."
        )
    return present


def recode(y: AnyArray, present: np.ndarray) -> AnyArray:
    """Number the classes that are present from 0, as a fit to their rows alone would."""
    return y if present.all() else (np.cumsum(present, dtype=np.int32) - 1)[np.asarray(y)]
