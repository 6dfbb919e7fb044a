"""Labels from several sources, such as the truth and a prediction, as one set of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcart.data.identity import Level, LevelIndex, as_classes, as_levels
from jaxcart.data.targets import code_labels, read_column


@dataclass(frozen=True)
class Labels:
    """A column of labels, as codes into its distinct values, which are in the order of classes."""

    codes: np.ndarray
    values: Sequence[Level]

    def spelt_as(
        self, classes: Sequence[Level], what: str, *, keep_apart: bool = False
    ) -> "Labels":
        """With each label that means one of the classes replaced by it.

        With ``keep_apart``, labels that this column itself tells apart are not merged.
        """
        index, own = LevelIndex(classes), LevelIndex(self.values)

        def spell(label: Level) -> Level:
            if keep_apart and label not in index.exact and len(own.alike(label)) > 1:
                return label
            [code] = index.find([label], what)
            return label if code < 0 else classes[code]

        return Labels(self.codes, list(map(spell, self.values)))

    def among(self, classes: Sequence[Level]) -> np.ndarray:
        """Each row's position in ``classes``, or -1."""
        position = LevelIndex(classes).exact
        return np.array([position.get(value, -1) for value in self.values], np.int32)[self.codes]


def read_labels(
    values: Any, what: str = "y", n_rows: int | None = None, live: np.ndarray | None = None
) -> Labels:
    """Rows that are not ``live`` may hold anything, and get any code."""
    codes, classes = code_labels(read_column(values, what, n_rows), what, live)
    return Labels(codes, as_classes(classes))


def join_classes(first: Sequence[Level], *others: Sequence[Level]) -> list[Level]:
    """The distinct labels of all, in order."""
    distinct = dict.fromkeys(label for labels in (first, *others) for label in labels)
    if len(distinct) == len(first):
        return list(first)
    try:
        return sorted(distinct)
    except TypeError:
        examples = list({type(label): label for label in distinct}.values())
        raise ValueError(
            f"The labels mix types, as in {examples}. Convert them all to one type."
        ) from None


def by_class(
    option: Any, classes: Sequence[Level], name: str
) -> tuple[dict[int, Any], list[Level]]:
    """The values of a dict or a Series by their classes' positions, and its other labels."""
    pairs = list(option.items())
    labels = Labels(np.arange(len(pairs)), as_levels(label for label, _ in pairs))
    codes = labels.spelt_as(classes, name, keep_apart=True).among(classes).tolist()
    found = {code: value for code, (_, value) in zip(codes, pairs, strict=True) if code >= 0}
    return found, [label for code, label in zip(codes, labels.values, strict=True) if code < 0]
