"""Predictions against the truth."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxcart.display.palette import BLUE, FAINT, GREY, INK, series_colour
from jaxcart.display.plots.canvas import axes, name_columns, short_name

_LINE_STYLES = "-", "--", "-.", ":"
_MOST_NAMED_CLASSES = 40
_MOST_POINTS = 5000


def plot_roc(
    curve: pd.DataFrame,
    threshold: float,
    auc: float,
    pos_label: Any,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A curve with a dot at `threshold`. Each further curve on the same axes gets its own style."""
    ax = axes(ax, 4.8, 4.8)
    position = sum(line.get_gid() == "roc" for line in ax.lines)
    if not position:
        ax.plot([0, 1], [0, 1], color=FAINT, linewidth=1, zorder=0)
    colour = series_colour(position)
    text = f"AUC {auc:.3f}, best threshold {threshold:.3g}"
    ax.plot(
        1 - curve["specificity"],
        curve["sensitivity"],
        color=colour,
        linestyle=_LINE_STYLES[position % len(_LINE_STYLES)],
        label=text if label is None else f"{short_name(label)}: {text}",
        gid="roc",
        marker="o",
        markevery=[int(np.argmax(curve["threshold"] == threshold))],
        markeredgecolor=INK,
    )
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    ax.set_xlabel("False positive rate (1 \N{MINUS SIGN} specificity)")
    ax.set_ylabel(f"Sensitivity to {short_name(pos_label)}")
    curves = [line for line in ax.lines if line.get_gid() == "roc"]
    ax.legend(handles=curves, loc="lower right", frameon=False, fontsize="small")
    return ax


def plot_confusion(confusion: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Counts with the truth in rows, shaded by their share of the row, so rare classes show."""
    counts, names = confusion.to_numpy(), [short_name(name) for name in confusion.index]
    named = len(names) <= _MOST_NAMED_CLASSES
    side = 2.6 + 0.3 * len(names) + 0.06 * max(map(len, names)) if named else 6.0
    ax, totals = axes(ax, side + 0.9, side), counts.sum(1, keepdims=True)
    shares = counts / np.where(totals, totals, 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    scale = ax.inset_axes((1.04, 0, 0.04 if len(names) < 8 else 0.025, 1))
    ax.figure.colorbar(image, cax=scale, label="Share of the true class")
    ax.spines[:].set_visible(True)
    ax.set(xlabel="Predicted", ylabel="Truth")
    if not named:
        return ax
    name_columns(ax, np.arange(len(names)), names, room=30)
    ax.set_yticks(range(len(names)), names)
    few = len(names) <= 6
    for (row, column), count in np.ndenumerate(counts):
        if count or few:
            text = f"{count:,.0f}" if count >= 100 or count == round(count) else f"{count:.3g}"
            colour = "white" if shares[row, column] > 0.6 else INK
            size = "medium" if few else "small"
            ax.text(column, row, text, ha="center", va="center", color=colour, size=size)
    return ax


def plot_predicted(truth: Any, predicted: Any, ax: Axes | None = None) -> Axes:
    """Numbers against their predictions: as points, or for many rows as their density."""
    ax = axes(ax, 4.8, 4.8)
    if len(truth) <= _MOST_POINTS:
        ax.scatter(predicted, truth, s=14, color=BLUE, alpha=0.5, linewidths=0)
    else:
        cells = ax.hexbin(predicted, truth, gridsize=60, bins="log", cmap="viridis_r", lw=0.2)
        ax.figure.colorbar(cells, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label="Rows")
    ends = *ax.get_xlim(), *ax.get_ylim()
    limits = min(ends), max(ends)
    ax.plot(limits, limits, color=GREY, linestyle="--", linewidth=1)
    ax.set(xlim=limits, ylim=limits, aspect="equal", xlabel="Predicted", ylabel="Truth")
    return ax
