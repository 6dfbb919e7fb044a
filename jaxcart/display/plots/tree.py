"""The picture of a tree. It is laid out in points, and its text scales with the axes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from jaxcart.display.palette import GREY, INK
from jaxcart.display.plots.canvas import axes
from jaxcart.display.plots.layout import tidy_positions
from jaxcart.display.tree_cards import Card, key, lay_cards, wrap
from jaxcart.display.tree_text import TreeView

_FONT, _SMALL_FONT, _LEADING = 10.0, 8.5, 1.25
_PAD, _GAP, _BRANCH = 5.0, 10.0, 24.0
_LEGIBLE_ENDS, _LEGIBLE_DEPTH = 24, 14
_MOST_ENDS = 1000
_MOST_INCHES = 100
_POINTS_PER_INCH = 72


@dataclass(frozen=True)
class _Label:
    """Text with a known extent in points."""

    text: str
    size: float = _FONT
    weight: Any = "normal"
    colour: str = INK

    @property
    def width(self) -> float:
        font = FontProperties(size=self.size, weight=self.weight)
        measure = text_to_path.get_text_width_height_descent
        return max((measure(line, font, False)[0] for line in self.text.splitlines()), default=0)

    @property
    def height(self) -> float:
        return len(self.text.splitlines()) * self.size * _LEADING

    def draw(self, ax: Axes, x: float, top: float, ha: str = "center") -> None:
        for number, line in enumerate(self.text.splitlines()):
            baseline = top + self.size * (number * _LEADING + 0.95)
            style = {"ha": ha, "weight": self.weight, "color": self.colour}
            ax.add_artist(_ScaledText(x, baseline, line, self.size, **style))


class _ScaledText(Text):
    """Text whose size is in data units, so that it fits its box on axes of any size."""

    def __init__(self, x: float, y: float, text: str, size: float, **style: Any) -> None:
        super().__init__(x, y, text, size=size, parse_math=False, usetex=False, **style)
        self._data_size = size
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        pixels_per_unit = self.get_transform().get_affine().get_matrix()[0, 0]
        self.set_fontsize(max(self._data_size * pixels_per_unit / renderer.points_to_pixels(1), 1))
        super().draw(renderer)


class _Cell:
    """A node's box, and under it the question or what is hidden."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.heading = _Label(wrap(card.prediction, 16), weight="bold")
        self.details = _Label(card.details, _SMALL_FONT)
        self.foot = _Label(wrap(card.question, 32))
        if card.hidden:
            self.foot = _Label(card.hidden, _SMALL_FONT, colour=GREY)
        self.box_width = max(self.heading.width, self.details.width) + 2 * _PAD
        self.box_height = self.heading.height + self.details.height + _PAD
        self.width = max(self.box_width, self.foot.width + _GAP)
        self.height = self.box_height + (self.foot.height + _PAD if self.foot.text else 0)

    def draw(self, ax: Axes, x: float, top: float) -> None:
        if self.card.hidden:  # A stack of cards.
            self._draw_box(ax, x + 2.5, top + 2.5, gid=None)
        self._draw_box(ax, x, top, gid=f"node-{self.card.node}")
        self.heading.draw(ax, x, top + _PAD / 2)
        self.details.draw(ax, x, top + _PAD / 2 + self.heading.height)
        self.foot.draw(ax, x, top + self.box_height + _PAD * (1 if self.card.hidden else 0.7))

    def _draw_box(self, ax: Axes, x: float, top: float, gid: str | None) -> None:
        box = FancyBboxPatch(
            (x - self.box_width / 2, top),
            self.box_width,
            self.box_height,
            "round,pad=0,rounding_size=4",
            facecolor=self.card.fill,
            edgecolor=self.card.colour,
            linewidth=0.8,
            gid=gid,
        )
        ax.add_artist(box)


def plot_tree(
    view: TreeView,
    ax: Axes | None = None,
    max_depth: Any = "auto",
    max_levels: int | None = 4,
    digits: int | None = None,
) -> Axes:
    """Boxes joined by branches, with yes to the left."""
    depth = _depth_to_draw(view, max_depth)
    cells = {card.node: _Cell(card) for card in lay_cards(view, depth, max_levels, digits)}
    children = {node: cell.card.children for node, cell in cells.items()}
    xs = tidy_positions(children, {node: cell.width for node, cell in cells.items()}, _GAP)
    heights = np.zeros(1 + max(cell.card.depth for cell in cells.values()))
    for cell in cells.values():
        heights[cell.card.depth] = max(heights[cell.card.depth], cell.height)
    tops = np.append(0, np.cumsum(heights + _BRANCH))

    left = min(xs[node] - cell.width / 2 for node, cell in cells.items())
    right = max(xs[node] + cell.width / 2 for node, cell in cells.items())
    cut = any(cell.card.hidden for cell in cells.values())
    note = f"\nDrawn to depth {depth}; the tree has {view.tree.n_splits + 1:,} leaves" * cut
    caption = _Label(key(view) + note, _SMALL_FONT, colour=GREY)
    middle, caption_top = (left + right) / 2, tops[-1] - _BRANCH / 2
    ax = _sheet(ax, middle, max(right - left, caption.width), caption_top + caption.height)

    for node, cell in cells.items():
        cell.draw(ax, xs[node], tops[cell.card.depth])
    _draw_branches(ax, cells, xs, tops)
    caption.draw(ax, middle, caption_top)
    return ax


def _depth_to_draw(view: TreeView, max_depth: Any) -> Any:
    tree = view.tree
    ends = 1 + np.append(0, np.cumsum(np.bincount(tree.nodes.depth[tree.splits.node])))
    if max_depth == "auto":
        return min(int((ends <= _LEGIBLE_ENDS).sum()) - 1, _LEGIBLE_DEPTH)
    deepest = int((ends <= _MOST_ENDS).sum()) - 1
    if ends[-1] > _MOST_ENDS and (max_depth is None or max_depth > deepest):
        raise ValueError(
            f"A plot holds at most {_MOST_ENDS:,} leaves, but this tree has {ends[-1]:,}. Use "
            f"max_depth={deepest} or less, prune the tree, or export it with to_dot()."
        )
    return max_depth


def _sheet(ax: Axes | None, middle: float, width: float, height: float) -> Axes:
    """Bare axes whose y runs downward. On new ones, a unit is a point."""
    extent = np.array([width, height]) + 2 * _GAP
    ax = axes(ax, *extent / max(_POINTS_PER_INCH, extent.max() / _MOST_INCHES))
    ax.set_xlim(middle - extent[0] / 2, middle + extent[0] / 2)
    ax.set_ylim(height + _GAP, -_GAP)
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax


def _draw_branches(ax: Axes, cells: dict[int, _Cell], xs: dict[int, float], tops: Any) -> None:
    """Square branches stay in the band between two rows, where they cannot cross a box."""
    lines, answers = [], (("yes", -2.5, "right"), ("no", 2.5, "left"))
    for node, cell in cells.items():
        start, end = tops[cell.card.depth] + cell.height, tops[cell.card.depth + 1]
        fork = end - 0.7 * _BRANCH
        for child, (answer, shift, ha) in zip(cell.card.children, answers, strict=False):
            lines.append([(xs[node], start), (xs[node], fork), (xs[child], fork), (xs[child], end)])
            _Label(answer, _SMALL_FONT, colour=GREY).draw(ax, xs[child] + shift, fork + 2, ha)
    ax.add_collection(LineCollection(lines, colors=GREY, linewidths=0.8, zorder=0), autolim=False)
