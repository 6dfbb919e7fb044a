"""The look that the plots share."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from jaxcart.display.palette import INK
from jaxcart.display.tables import printable

_LONGEST_NAME = 40


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """The user's axes, or new ones on a figure of so many inches."""
    if ax is None:
        ax = pyplot.subplots(figsize=(width, height), layout="compressed")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def named_rows(ax: Axes | None, names: Sequence[Any], row_height: float = 0.28) -> Axes:
    """Axes with a name at each of y = 0, 1, ..., from the top down."""
    ax = axes(ax, height=1.2 + row_height * max(len(names), 2))
    ax.set_yticks(range(len(names)), map(short_name, names))
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return ax


def name_columns(ax: Axes, positions: Any, names: Sequence[str], room: int = 50) -> None:
    """Names along the x axis, slanted if they need more than `room` characters."""
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(positions, names, **(slant if len(names) * max(map(len, names)) > room else {}))


def literal(text: Any) -> str:
    """Text that matplotlib does not read as mathematics."""
    return printable(text).replace("$", r"\$")


def short_name(name: Any) -> str:
    """A literal name. A long one loses its middle, since terms differ at their ends."""
    text, half = str(name), _LONGEST_NAME // 2
    return literal(text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}")


def legend(ax: Axes, entries: Iterable[tuple[Any, str]], title: str | None = None) -> None:
    """Beside the axes, where it hides nothing."""
    if pairs := list(entries):
        handles, labels = zip(*pairs, strict=True)
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        ax.legend(handles, labels, title=title, frameon=False, fontsize="small", **place)


def ring(ax: Axes, x: float, y: float) -> Any:
    """Marks the point that was chosen."""
    return ax.plot(x, y, "o", markersize=12, markerfacecolor="none", color=INK, zorder=5)[0]


def log_x(ax: Axes) -> None:
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
