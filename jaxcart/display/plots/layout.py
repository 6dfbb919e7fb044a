"""Tidy positions for a binary tree's nodes, after Reingold and Tilford (1981)."""

from collections.abc import Mapping

import numpy as np


def tidy_positions(
    children: Mapping[int, tuple[int, ...]], widths: Mapping[int, float], gap: float
) -> dict[int, float]:
    """The centre of each node, with the root at 0. Parents must come before their children.

    A parent is midway between its children, whose subtrees are as close as `gap` allows.
    """
    outlines: dict[int, np.ndarray] = {}  # A subtree's left and right ends, by depth.
    reach: dict[int, float] = {}
    for node in reversed(list(children)):
        below = np.empty((0, 2))
        if children[node]:
            left, right = (outlines.pop(child) for child in children[node])
            shared = min(len(left), len(right))
            reach[node] = ((left[:shared, 1] - right[:shared, 0]).max() + gap) / 2
            left, right = left - reach[node], right + reach[node]
            both = np.column_stack([left[:shared, 0], right[:shared, 1]])
            below = np.vstack([both, left[shared:], right[shared:]])
        outlines[node] = np.vstack([[-widths[node] / 2, widths[node] / 2], below])

    centres = {next(iter(children)): 0.0}
    for node, pair in children.items():
        for child, sign in zip(pair, (-1, 1), strict=False):
            centres[child] = centres[node] + sign * reach[node]
    return centres
