"""Classification and regression trees."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from jaxcart.core.arrays import AnyArray
from jaxcart.core.folds import Folds
from jaxcart.core.trees.growing.controls import RULE_OPTIONS, SIZE_OPTIONS
from jaxcart.core.trees.pruning import survives
from jaxcart.core.trees.tree import Trees
from jaxcart.data import Dataset
from jaxcart.data.messages import warn
from jaxcart.display.dot import to_dot
from jaxcart.display.tree_text import TreeSummary, TreeView
from jaxcart.estimators.base import Classifier, Regressor, check_number
from jaxcart.estimators.trees.base import TreeModel
from jaxcart.runtime.devices import resolve_device
from jaxcart.runtime.modes import own_modes
from jaxcart.runtime.processes import refuse_across_processes
from jaxcart.training.folds import resolve_folds
from jaxcart.training.request import FoldResult, Options, Request
from jaxcart.training.trees.cp_table import choose_cp
from jaxcart.training.trees.fitting import fit_grid, fit_tree, prune_tree
from jaxcart.training.trees.locality import sorted_for_folds
from jaxcart.training.trees.plans import longest_sample
from jaxcart.training.trees.prediction import final_nodes
from jaxcart.training.trees.prepared import Prepared, prepare
from jaxcart.training.trees.settings import wants_xval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHARED_OPTIONS = frozenset({"criterion", "cp", "pruning", *SIZE_OPTIONS, *RULE_OPTIONS})


@dataclass(kw_only=True, eq=False, repr=False)
class CARTOptions:
    """Those of both kinds of tree."""

    cp: float | None = 0.01
    min_samples_split: int | None = None
    min_samples_leaf: int | None = None
    max_depth: int | None = 30
    missing: str = "surrogate"
    max_surrogates: int = 5
    use_surrogate: int = 2
    surrogate_style: int = 0
    max_competitors: int = 4
    xval: Any = 0
    pruning: str = "rpart"
    max_bins: int | str | None = "auto"
    formula: str | None = None
    categorical_features: Any = None
    device: Any = None
    random_state: Any = 0


class CART(CARTOptions, TreeModel):
    """What classification and regression trees share."""

    _batch_options: ClassVar[frozenset[str]] = _SHARED_OPTIONS

    tree_: Trees
    complexity_: np.ndarray
    cp_table_: pd.DataFrame

    def _check_across_processes(self) -> None:
        super()._check_across_processes()
        if not isinstance(self.xval, Integral | None):
            refuse_across_processes("A splitter or fold ids in xval", "Give a number of folds.")

    def _fit(self, data: Dataset, table: Prepared | None = None) -> dict[str, Any]:
        device, folds = resolve_device(self.device, data.X), None
        if wants_xval(self.xval):
            folds = resolve_folds(
                self.xval,
                data.y,
                stratify=False,
                weight=data.weight,
                random_state=self.random_state,
                device=device,
                name="xval",
            )
        if table is None or longest_sample(folds) > table.length:
            table = self._prepare(data, vars(self), folds)
        return fit_tree(table, vars(self), folds)

    def _prepare(self, data: Dataset, options: Options, folds: Folds | None) -> Prepared:
        table = prepare(
            data, self.max_bins, self.device, longest_sample(folds), missing=self.missing
        )
        if (
            self.missing == "surrogate"
            and self.use_surrogate < 2
            and table.binned.layout.has_missing
        ):
            warn(
                f"With use_surrogate={self.use_surrogate}, rows with missing values can stay at "
                "inner nodes, where their errors leave rel_error and make splits look better than "
                "they are. use_surrogate=2 sends every row to a leaf.",
            )
        return sorted_for_folds(table, options, folds)

    def _fit_batch(
        self, data: Dataset, request: Request, report: Callable[[FoldResult], None]
    ) -> Callable[[Options], Self]:
        table = self._prepare(data, {**vars(self), **request.candidates[0]}, request.folds)
        from_batch = fit_grid(table, vars(self), request, report)

        def refit(candidate: Options) -> Any:
            model = self._with(**candidate)
            return model._adopt(data, from_batch(candidate) or model._fit(data, table))

        return refit

    @own_modes()
    def apply(self, X: Any) -> AnyArray:
        """The node at which each row ends, numbered level by level from the root, 0."""
        matrix = self._encode(X)
        return self._output(self._nodes(matrix), matrix)

    def _nodes(self, matrix: AnyArray, by_node: Any = None) -> AnyArray:
        return final_nodes(self.tree_, matrix, self._prediction_device(matrix), by_node)

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        self._check_fitted()
        return int(self.tree_.n_splits) + 1

    def get_depth(self) -> int:
        """The number of splits on the longest path from the root."""
        self._check_fitted()
        return int(self.tree_.nodes.depth[-1])

    def prune(self, cp: float | str) -> Self:
        """A new estimator with the tree cut back, without refitting.

        Parameters
        ----------
        cp : float, "min" or "one_se"
            A complexity no lower than that of the fit. After a fit with ``xval``, ``"min"`` takes
            the tree with the least ``xerror``, and ``"one_se"`` the smallest tree within one
            ``xstd`` of it.
        """
        self._check_fitted()
        if cp != -math.inf:  # The last row of the table, after a fit that kept every split.
            check_number("cp", cp, 0, also=["min", "one_se"])
        table = self.cp_table_
        chosen = choose_cp(table, cp) if isinstance(cp, str) else float(cp)
        if survives(fitted_cp := table["cp"].iloc[-1], chosen):
            raise ValueError(
                f"This tree is already pruned at cp={fitted_cp:g}, so it lacks the splits that "
                f"cp={chosen:g} would keep. Fit with cp={chosen:g} or lower instead."
            )
        attributes = prune_tree(self.tree_, self.complexity_, chosen, len(self.schema_.columns))
        attributes["feature_importances_"] = self.schema_.by_input(
            attributes["feature_importances_"]
        )
        attributes["cp_table_"] = attributes["cp_table_"].join(table.filter(["xerror", "xstd"]))
        pruned = self._with(cp=chosen if chosen >= 0 else None)
        pruned.__dict__.update(attributes)
        return pruned

    def _view(self) -> TreeView:
        self._check_fitted()
        return TreeView(self.tree_, self.schema_.columns, getattr(self, "classes_", None))

    def to_text(self, max_depth: int | None = None) -> str:
        """The tree as rpart prints it: a line for each node, down to ``max_depth``."""
        return self._view().to_text(max_depth)

    def rules(self) -> pd.DataFrame:
        """One rule for each leaf, with its prediction and its share of the training weight.

        The index is the leaf's number in `apply`. A rule describes rows that have the values it
        mentions; the others follow surrogates.
        """
        return self._view().rules()

    def summary(self) -> TreeSummary:
        """The cp table, the importances, and each node with its competitors and surrogates."""
        return TreeSummary(self._view(), self.cp_table_, self.complexity_)

    def to_dot(self, max_depth: int | None = None, *, max_levels: int | None = None) -> str:
        """The tree in Graphviz's DOT language; by default whole. The options are as in `plot`."""
        _check_limits(max_depth=max_depth, max_levels=max_levels)
        return to_dot(self._view(), max_depth, max_levels)

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        max_depth: int | str | None = "auto",
        max_levels: int | None = 4,
        digits: int | None = None,
    ) -> "Axes":
        """Draw the tree, coloured by class and confidence or by value, and return the axes.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The tree is scaled to fit them. By default a new figure is sized to fit the tree.
        max_depth : int, "auto" or None, default="auto"
            The deepest level drawn. ``"auto"`` stops at 24 leaves or depth 14; None draws all,
            up to 1,000 leaves.
        max_levels : int or None, default=4
            Longer lists of levels end in "and 5 more".
        digits : int, optional
            Round numeric thresholds to so many significant digits.
        """
        from jaxcart.display import plots

        _check_limits(max_levels=max_levels, digits=digits)
        check_number("max_depth", max_depth, 0, integer=True, also=["auto", None])
        return plots.plot_tree(self._view(), ax, max_depth, max_levels, digits)

    def plot_cp(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the errors of ``cp_table_``; after a fit with ``xval``, with `prune`'s choices."""
        from jaxcart.display import plots

        self._check_fitted()
        table = self.cp_table_
        chosen = {rule: choose_cp(table, rule) for rule in ("min", "one_se") if "xerror" in table}
        return plots.plot_cp(table, chosen, ax)


def _check_limits(**limits: int | None) -> None:
    least = {"max_depth": 0, "max_levels": 2, "digits": 1}
    for name, limit in limits.items():
        check_number(name, limit, least[name], integer=True, also=[None])


@dataclass(kw_only=True, eq=False, repr=False)
class CARTClassifier(Classifier, CART):
    """A classification tree that gives rpart's answers.

    Parameters
    ----------
    criterion : "gini", "entropy" or "misclassification", default="gini"
        What a split should lower (rpart's ``split``).
    cp : float or None, default=0.01
        The share of the root's risk that a split must save. None keeps every split, and splits an
        impure node even at no gain.
    min_samples_split, min_samples_leaf : int, optional
        The fewest rows in a node that is split (``minsplit``) and in a leaf (``minbucket``). They
        are 20 and 7; given one, the first is three times the second.
    max_depth : int or None, default=30
        The root has depth 0 (``maxdepth``).
    missing : "surrogate" or "learn", default="surrogate"
        Missing values follow rpart's surrogates, or a side that each split learns for them. The
        next three options apply only to surrogates.
    max_surrogates : int, default=5
        Surrogate splits kept at each node (``maxsurrogate``).
    use_surrogate : 0, 1 or 2, default=2
        A row that a split cannot route stays at the node (0), tries the surrogates (1), or tries
        them and then follows the majority (2) (``usesurrogate``).
    surrogate_style : 0 or 1, default=0
        Whether rows that lack a surrogate's value count against it (0) or not (1)
        (``surrogatestyle``).
    max_competitors : int, default=4
        Runner-up splits kept for `summary` (``maxcompete``).
    priors : sequence or dict, optional
        The classes' probabilities (``prior``); by default their shares of the weight.
    loss_matrix : array of shape (n_classes, n_classes), optional
        The cost of predicting the column's class for a row of the row's class (``loss``).
    class_weight : "balanced", sequence or dict, optional
        Multiplies the weights of each class's rows.
    downsample : float, optional
        Train on at most this many rows of each class per row of the rarest.
    xval : int, splitter or array of fold ids, default=0
        Adds the cross-validated ``xerror`` and ``xstd`` to ``cp_table_``.
    pruning : "rpart", "exact" or "impurity", default="rpart"
        rpart's sequence of subtrees, Breiman's optimal one, or that one on the criterion instead
        of the loss, as scikit-learn prunes.
    max_bins : int, "auto" or None, default="auto"
        The most bins of an ordered feature: by default 1,024 up to 50,000 rows, else 256. None
        gives every distinct value a bin.
    formula : str, optional
        Such as ``"y ~ a + np.log(b)"``. The model is then fitted and applied to one table.
    categorical_features : sequence of names or positions, optional
        Columns that are factors although they do not look it.
    device : "cpu", "gpu", "tpu", jax.Device or jax.sharding.Mesh, optional
        Where to fit. A mesh spreads the rows over its devices, and gives the same tree.
    random_state : int, default=0
        Seeds ``downsample`` and an integer ``xval``.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        Sorted. Options by class follow this order.
    cp_table_ : DataFrame
        The pruned trees: ``cp``, ``n_splits`` and ``rel_error``; with ``xval``, also ``xerror``
        and ``xstd``.
    feature_importances_ : array of shape (n_features,)
        rpart's importance, surrogates included, scaled to sum to 1.
    tree_ : jaxcart.core.Trees
    complexity_ : array of shape (n_splits,)
        The cp at which each split of ``tree_`` is pruned.
    """

    _criteria = "gini", "entropy", "misclassification"
    _batch_options = _SHARED_OPTIONS | {"priors", "loss_matrix", "class_weight"}

    criterion: str = "gini"
    priors: Any = None
    loss_matrix: Any = None
    class_weight: Any = None
    downsample: float | None = None

    @own_modes()
    def predict(self, X: Any) -> AnyArray:
        """The class of least expected loss: under a ``loss_matrix``, not always the likeliest."""
        matrix = self._encode(X)
        return self._labels(self._nodes(matrix, self.tree_.nodes.label), matrix)

    @own_modes()
    def predict_proba(self, X: Any) -> AnyArray:
        """The probabilities of ``classes_``, which follow the priors but not the losses."""
        matrix = self._encode(X)
        return self._output(self._nodes(matrix, self.tree_.nodes.value), matrix)


@dataclass(kw_only=True, eq=False, repr=False)
class CARTRegressor(Regressor, CART):
    """A regression tree that gives rpart's answers (its method ``"anova"``).

    The only ``criterion`` is ``"squared_error"``. The other options and the attributes are those
    of `CARTClassifier`, less the ones about classes.
    """

    _criteria = ("squared_error",)

    criterion: str = "squared_error"

    @own_modes()
    def predict(self, X: Any) -> AnyArray:
        """The weighted mean of the training rows at each row's node."""
        matrix = self._encode(X)
        return self._output(self._nodes(matrix, self.tree_.nodes.value[:, 0]), matrix)
