"""Cross-validated scores: along a tree's pruning, over a grid, and between models."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxcart.display.palette import BLUE, FAINT, GREY, ORANGE, SERIES, VERMILION
from jaxcart.display.plots.canvas import (
    axes,
    legend,
    literal,
    log_x,
    name_columns,
    named_rows,
    ring,
    short_name,
)

_MOST_MARKERS = 30


def plot_cp(table: pd.DataFrame, chosen: Mapping[str, float], ax: Axes | None = None) -> Axes:
    """The errors of a cp table. `chosen` holds the cp of ``"min"`` and ``"one_se"``, or nothing."""
    ax, x = axes(ax, 7.2), np.arange(len(table), dtype=float)
    marker, ticks = "o", _thinned(len(table), 7)
    if len(table) > _MOST_MARKERS:  # The first few trees differ most, so they get more room.
        x, marker = np.log1p(x), ""
        ticks = np.unique(np.geomspace(1, len(table), 6).round().astype(int)) - 1
    (training,) = ax.plot(x, table["rel_error"], marker=marker, markersize=3, color=ORANGE)
    entries = [(training, "Training")]
    if chosen:
        xerror, xstd = table["xerror"].to_numpy(), table["xstd"].to_numpy()
        entries += _mean_and_band(ax, x, xerror, xstd, "Cross-validated")
        least, simplest = (np.argmax(table["cp"] == chosen[rule]) for rule in ("min", "one_se"))
        limit = ax.axhline(xerror[least] + xstd[least], color=GREY, linestyle=":", linewidth=1)
        (lowest,) = ax.plot(x[least], xerror[least], "D", color=VERMILION, markersize=6, zorder=4)
        entries += [
            (limit, "Least + 1 standard error"),
            (lowest, f"min: cp = {chosen['min']:.3g}"),
            (ring(ax, x[simplest], xerror[simplest]), f"one_se: cp = {chosen['one_se']:.3g}"),
        ]
    ax.set_xticks(x[ticks], [f"{cp:.2g}" for cp in table["cp"].iloc[ticks]])
    ax.set_ylim(0, max(ax.get_ylim()[1], 1.05))
    ax.set(xlabel="cp", ylabel="Error relative to the root")
    sizes = ax.secondary_xaxis("top")
    sizes.set_xticks(x[ticks], [f"{n_splits + 1:,}" for n_splits in table["n_splits"].iloc[ticks]])
    sizes.set_xlabel("Leaves")
    legend(ax, entries)
    return ax


def plot_search(
    candidates: Sequence[Mapping[str, Any]],
    scores: np.ndarray,
    summary: Mapping[str, np.ndarray],
    chosen: int | None,
    metric: str,
    param: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Scores [candidates, folds] against one option, with the others as in the chosen candidate.

    `summary` has each candidate's ``mean`` and ``std_error``.
    """
    names = dict.fromkeys(name for options in candidates for name in options)
    spelled = pd.DataFrame(
        [{name: _spell(options.get(name, "default")) for name in names} for options in candidates]
    )
    if not names:
        raise ValueError("This search has no option to plot: its param_grid is empty.")
    param = spelled.nunique().idxmax() if param is None else param
    if param not in names:
        raise ValueError(f"param must be one of {list(names)}, not {param!r}.")
    ax = axes(ax, 7.2)
    x = _place_values(ax, [options.get(param, "default") for options in candidates])
    others = [name for name in names if name != param and spelled[name].nunique() > 1]
    curves: dict[str, list[int]] = {}
    for row in np.argsort(x, kind="stable"):
        setting = ", ".join(f"{name} = {spelled[name][row]}" for name in others)
        curves.setdefault(setting, []).append(row)

    setting = next(setting for setting, rows in curves.items() if (chosen or 0) in rows)
    rows = curves.pop(setting)
    marker = "." if len(rows) == 1 else ""
    folds = ax.plot(x[rows], scores[rows], color=FAINT, linewidth=0.7, marker=marker, zorder=1)
    name = f"Mean, {short_name(setting)}" if setting else "Mean"
    entries = _mean_and_band(ax, x[rows], summary["mean"][rows], summary["std_error"][rows], name)
    entries.append((folds[0], f"Each of {scores.shape[1]:,} folds"))
    if chosen is not None:
        choice = f"Chosen: {short_name(param)} = {short_name(spelled[param][chosen])}"
        entries.append((ring(ax, x[chosen], summary["mean"][chosen]), choice))
    if len(curves) < len(SERIES):
        for (setting, rows), colour in zip(curves.items(), SERIES[1:], strict=False):
            (line,) = ax.plot(x[rows], summary["mean"][rows], ".--", color=colour, linewidth=1.2)
            entries.append((line, f"Mean, {short_name(setting)}"))
    ax.set(xlabel=literal(param), ylabel=f"Cross-validated {literal(metric)}")
    legend(ax, entries)
    return ax


def plot_comparison(
    table: pd.DataFrame,
    fold_scores: Mapping[str, pd.DataFrame],
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A row for each model, with its scores in the folds, in training and on the test rows."""
    metric = next(iter(fold_scores)) if metric is None else metric
    if metric not in fold_scores:
        raise ValueError(f"metric must be one of {list(fold_scores)}, not {metric!r}.")
    ax, rows = named_rows(ax, table.index, row_height=0.55), np.arange(len(table))
    mean, std_error = table[f"cv_{metric}"], table[f"cv_{metric}_se"]
    folds = ax.plot(fold_scores[metric].to_numpy(), rows, "|", color=GREY, alpha=0.5, markersize=7)
    entries: list[tuple[Any, str]] = [
        (ax.errorbar(mean, rows, xerr=std_error, fmt="o", color=BLUE), "Mean of folds ± 1 SE"),
        (folds[0], f"Each of {len(folds):,} folds"),
    ]
    for part, name, shift, marker, colour in (
        ("train", "Training rows", -0.24, "v", ORANGE),
        ("test", "Test rows", 0.24, "^", VERMILION),
    ):
        if (column := f"{part}_{metric}") in table:
            entries.append((ax.plot(table[column], rows + shift, marker, color=colour)[0], name))
    for boundary in rows[1:] - 0.5:
        ax.axhline(boundary, color=FAINT, linewidth=0.5)
    ax.set_xlabel(literal(metric))
    legend(ax, entries)
    return ax


def _mean_and_band(
    ax: Axes, x: np.ndarray, mean: np.ndarray, std_error: np.ndarray, name: str
) -> list[tuple[Any, str]]:
    marker = "o" if len(x) <= _MOST_MARKERS else ""
    (line,) = ax.plot(x, mean, marker=marker, markersize=4, color=BLUE, linewidth=2, zorder=3)
    edge = 6 if len(x) == 1 else 0  # A band over one point has no area.
    band = ax.fill_between(x, mean - std_error, mean + std_error, color=BLUE, alpha=0.18, lw=edge)
    return [(line, name), (band, "± 1 standard error")]


def _place_values(ax: Axes, values: Sequence[Any]) -> np.ndarray:
    """Numbers go on a linear or logarithmic axis if one suits them; all else is evenly spaced."""
    if all(isinstance(value, Real) and not isinstance(value, bool) for value in values):
        x = np.array(values, float)
        positive = x[x > 0]
        is_wide = len(positive) > 1 and positive.max() > 20 * positive.min()
        steps = np.diff(np.unique(x))
        if np.isfinite(x).all() and (not is_wide or steps.max() < 2 * steps.min()):
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=bool((x == x.round()).all())))
            return x
        if np.isfinite(x).all() and x.min() > 0:
            log_x(ax)
            return x
        order = sorted(values)
    else:
        order = list(values)
    labels = list(dict.fromkeys(map(_spell, order)))
    ticks = _thinned(len(labels), 8)
    name_columns(ax, ticks, [short_name(labels[tick]) for tick in ticks])
    return np.array([labels.index(_spell(value)) for value in values])


def _spell(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def _thinned(n_positions: int, most: int) -> np.ndarray:
    return np.arange(0, n_positions, -(-n_positions // most))
