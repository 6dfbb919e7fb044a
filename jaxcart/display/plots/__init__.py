"""Pictures in matplotlib, from plain data. The ``plot`` methods import this package on use.

Every function draws on ``ax``, or on a new figure if that is None, and returns the axes.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Plots need matplotlib, which comes with jaxcart's plot extra. In a clone of jaxcart, "
        'run: pip install ".[plot]"',
        name="matplotlib",
    ) from error

from jaxcart.display.plots.effects import plot_coefficients, plot_importances, plot_path
from jaxcart.display.plots.predictions import plot_confusion, plot_predicted, plot_roc
from jaxcart.display.plots.tree import plot_tree
from jaxcart.display.plots.tuning import plot_comparison, plot_cp, plot_search

__all__ = [
    "plot_coefficients",
    "plot_comparison",
    "plot_confusion",
    "plot_cp",
    "plot_importances",
    "plot_path",
    "plot_predicted",
    "plot_roc",
    "plot_search",
    "plot_tree",
]
