"""What a picture of a tree says at each node, whether matplotlib or Graphviz draws it."""

import re
import textwrap
from dataclasses import dataclass

import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.core.trees.rules import LEFT
from jaxcart.core.trees.tree import LEAF, levels
from jaxcart.display.palette import BLUE, SERIES, series_colour, tint
from jaxcart.display.tables import printable
from jaxcart.display.tree_text import TreeView

_PALEST, _DEEPEST = 0.08, 0.62  # Dark text is legible on all tints between.


@dataclass(frozen=True)
class Card:
    node: int
    depth: int
    prediction: str
    details: str
    colour: str
    fill: str
    question: str = ""  # Yes leads to the first child.
    children: tuple[int, ...] = ()
    hidden: str = ""  # What the depth limit cut off below.


def lay_cards(
    view: TreeView, max_depth: int | None, max_levels: int | None, digits: int | None
) -> list[Card]:
    """A card for each node down to `max_depth`, every parent before its children."""
    tree, visits = view.tree, list(view.walk(max_depth))
    colours, strengths = _colours(view, np.array([visit.node for visit in visits]))
    n_leaves, cards = _count_leaves(view), []
    for visit, colour, strength in zip(visits, colours, strengths, strict=True):
        node, depth = visit.node, len(visit.path)
        question, hidden = "", ""
        children: tuple[int, ...] = ()
        if (split := int(tree.nodes.split[node])) != LEAF and depth == max_depth:
            hidden = f"{n_leaves[node]:,} leaves"
        elif split != LEAF:
            question = view.condition(tree.splits.primary, (split,), LEFT).text(max_levels, digits)
            children = tree.left_child(split), tree.left_child(split) + 1
        fill = tint(colour, _PALEST + (_DEEPEST - _PALEST) * strength)
        texts = printable(view.prediction(node, digits=4)), _details(view, node)
        cards.append(Card(node, depth, *texts, colour, fill, printable(question), children, hidden))
    return cards


def key(view: TreeView) -> str:
    """How to read a card."""
    prediction = "mean" if view.classes is None else "predicted class, its probability"
    return f"Boxes: {prediction}, share of the {view.tree.nodes.rows[0]:,} rows"


def wrap(text: str, width: int) -> str:
    """Lines break only at spaces, so numbers stay whole. A long list starts on a new line."""
    parts = re.split(r"(?<= in) (?=\{)", text, maxsplit=1) if len(text) > width else [text]
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, parts))


def _details(view: TreeView, node: int) -> str:
    nodes = view.tree.nodes
    share = nodes.rows[node] / nodes.rows[0]
    rows = "<0.1%" if share < 0.001 else f"{share:.{int(share < 0.0095)}%}"
    return rows if view.classes is None else f"{nodes.value[node, nodes.label[node]]:.2f} · {rows}"


def _count_leaves(view: TreeView) -> np.ndarray:
    tree = view.tree
    counts = np.ones(len(tree.nodes.split), int)
    for splits in reversed(levels(tree)):
        left = tree.left_child(splits)
        counts[tree.splits.node[splits]] = counts[left] + counts[left + 1]
    return counts


def _colours(view: TreeView, shown: np.ndarray) -> tuple[list[str], AnyArray]:
    """Each node's hue, and its strength from 0 to 1: the confidence, or the mean's size."""
    nodes = view.tree.nodes
    if view.classes is None:
        means = nodes.value[shown, 0]
        return [BLUE] * len(shown), (means - means.min()) / (np.ptp(means) or 1)
    labels, chance = nodes.label[shown], 1 / max(len(view.classes), 2)
    confidence = (nodes.value[shown, labels] - chance) / (1 - chance)
    if len(view.classes) > len(SERIES):  # Hues may repeat, so spend them on those shown.
        order = list(dict.fromkeys(labels))
        labels = np.array([order.index(label) for label in labels])
    return [series_colour(label) for label in labels], confidence.clip(0, 1)
