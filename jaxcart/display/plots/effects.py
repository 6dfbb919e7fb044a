"""What each feature contributes: importances and coefficients."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxcart.display.palette import BLUE, FAINT, GREY, SERIES, series_colour
from jaxcart.display.plots.canvas import axes, legend, log_x, named_rows, short_name

_MARKERS = "osD^v"


def plot_importances(
    names: Sequence[Any],
    values: np.ndarray,
    ax: Axes | None = None,
    max_features: int | None = 20,
    label: str = "Share of importance",
) -> Axes:
    """Bars for the largest values, which may be negative."""
    order = _largest(values, max_features, "max_features")
    ax = named_rows(ax, [names[feature] for feature in order])
    bars = ax.barh(range(len(order)), values[order], height=0.68, color=BLUE)
    ax.bar_label(bars, fmt="{:.2g}", padding=3, color=GREY, fontsize="small")
    ax.margins(x=0.12)
    if not values.any():
        ax.set_xlim(0, 1)
    ax.set_xlabel(label + _selection(len(order), len(names), "features"))
    return ax


def plot_coefficients(
    table: pd.DataFrame, level: float, ax: Axes | None = None, max_terms: int | None = 30
) -> Axes:
    """The ``estimate``, ``ci_low`` and ``ci_high`` of each term, or of each class and term."""
    by_class = table.index.nlevels > 1
    groups = table.groupby(level=0, sort=False) if by_class else [(None, table)]
    parts = {name: part.droplevel(0) if by_class else part for name, part in groups}
    terms = next(iter(parts.values())).index
    evidence = table["statistic" if table["statistic"].notna().any() else "estimate"]
    strength = evidence.abs().fillna(0).to_numpy().reshape(len(parts), -1).max(0)
    slopes = np.flatnonzero((terms != "(Intercept)") | (len(terms) == 1))
    shown = np.sort(slopes[_largest(strength[slopes], max_terms, "max_terms")])

    ax, entries = named_rows(ax, terms[shown], row_height=0.2 + 0.12 * len(parts)), []
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    for position, (name, part) in enumerate(parts.items()):
        rows = np.arange(len(shown)) + 0.7 * ((position + 0.5) / len(parts) - 0.5)
        part, colour = part.iloc[shown], series_colour(position)
        ax.hlines(rows, part["ci_low"], part["ci_high"], color=colour)
        marker = _MARKERS[position % len(_MARKERS)]
        (points,) = ax.plot(part["estimate"], rows, marker, color=colour, markersize=5)
        entries.append((points, short_name(name)))
    for row in np.flatnonzero(part["estimate"].isna()).tolist():
        ax.text(0, row, " not estimable", va="center", color=GREY, size="small")
    interval = f" with {100 * level:g}% interval" if table["ci_low"].notna().any() else ""
    ax.set_xlabel(f"Coefficient{interval}{_selection(len(shown), len(slopes), 'terms')}")
    legend(ax, entries if by_class else [], title="Class")
    return ax


def plot_path(
    alphas: np.ndarray,
    coef: np.ndarray,
    names: Sequence[str],
    classes: Sequence[Any],
    of_class: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Coefficients [alphas, columns] or [alphas, classes, columns]. The largest are named."""
    ylabel = "Coefficient"
    if coef.ndim == 3:
        of_class = classes[-1] if of_class is None else of_class
        if of_class not in classes:
            raise ValueError(f"of_class must be one of {list(classes)}, not {of_class!r}.")
        coef, ylabel = coef[:, classes.index(of_class)], f"Coefficient for {short_name(of_class)}"
    elif of_class is not None:
        raise ValueError("of_class applies to paths of three or more classes. Leave it out.")
    ax, order = axes(ax, 7.2), np.argsort(alphas)
    alphas, coef = alphas[order], coef[order]
    sizes = np.abs(coef).max(0, initial=0)
    active = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, rest = np.split(active, [len(SERIES) - 1])  # Yellow is too pale for a line.

    marker = "o" if len(alphas) == 1 else ""
    entries = []
    for column, colour in zip(named, SERIES, strict=False):
        (line,) = ax.plot(alphas, coef[:, column], color=colour, marker=marker)
        entries.append((line, short_name(names[column])))
    if len(rest):
        lines = ax.plot(alphas, coef[:, rest], color=FAINT, marker=marker, linewidth=0.8, zorder=1)
        entries.append((lines[0], f"{len(rest):,} more"))
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
    if alphas[0] > 0:
        log_x(ax)
    elif alphas[-1] > 0:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0][0])
    ax.set(xlabel="alpha", ylabel=ylabel)
    legend(ax, entries)
    return ax


def _largest(values: np.ndarray, limit: Any, name: str) -> np.ndarray:
    if limit is not None and not (isinstance(limit, Integral) and int(limit) > 0):
        raise ValueError(f"{name} must be None or an integer of at least 1, but got {limit!r}.")
    return np.argsort(-values, kind="stable")[:limit]


def _selection(n_shown: int, n_all: int, things: str) -> str:
    return f" (top {n_shown:,} of {n_all:,} {things})" if n_shown < n_all else ""
