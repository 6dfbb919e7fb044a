"""When to stop growing, and what to record."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int32, UInt32

from jaxcart.core.arrays import AnyArray, namespace, pytree, static
from jaxcart.core.trees.criteria.sums import RowStats, Sums

NO_LIMIT = 2**29
SIZE_OPTIONS = "min_samples_split", "min_samples_leaf", "max_depth"
RULE_OPTIONS = "max_surrogates", "use_surrogate", "surrogate_style", "max_competitors"


@pytree
class Controls:
    """Only the static fields change the compiled program."""

    cp: Float[AnyArray, ""]  # The share of the root's risk that a split must save; -inf for all.
    min_split: Int32[AnyArray, ""]
    min_leaf: Int32[AnyArray, ""]
    max_depth: Int32[AnyArray, ""]
    # Unless these [classes] sums are 0, all trees take their priors, and their share of the price
    # of a split, from them instead of from their own rows. So do rpart's cross-validation trees.
    reference: Sums
    surrogates_ignore_missing: Bool[AnyArray, ""]
    seed: UInt32[AnyArray, " trees"]
    # Otherwise surrogates are found only where some row of the table could need them.
    all_surrogates: Bool[AnyArray, " trees"]
    midpoint_goes_down: Bool[AnyArray, " trees"]  # For an ordered level that lies on a threshold.
    max_surrogates: int = static()
    use_surrogate: int = static()
    max_competitors: int = static()
    learns_missing: bool = static()  # Each split learns a side for missing values.
    draws: int | None = static()  # The features that each node draws; None for all.

    @property
    def n_rules(self) -> int:
        return 1 + self.max_surrogates + self.max_competitors

    def of(self, trees: np.ndarray) -> "Controls":
        by_tree = "seed", "all_surrogates", "midpoint_goes_down"
        return replace(self, **{name: getattr(self, name)[trees] for name in by_tree})


def make_controls(
    n_trees: int,
    n_features: int,
    stats: RowStats,
    *,
    cp: Any = None,
    min_samples_split: Any = None,
    min_samples_leaf: Any = None,
    max_depth: Any = None,
    max_surrogates: int = 0,
    use_surrogate: int = 2,
    surrogate_style: int = 0,
    max_competitors: int = 0,
    missing: str = "surrogate",
    draws: int | None = None,
) -> Controls:
    """From the estimators' options, of which the first four may be traced."""
    min_split, min_leaf = least_sizes(min_samples_split, min_samples_leaf)
    if learns_missing := missing == "learn":
        max_surrogates, use_surrogate = 0, 2
    return Controls(
        cp=namespace(cp).asarray(-np.inf if cp is None else cp, np.float64),
        min_split=as_limit(min_split, 1),
        min_leaf=as_limit(min_leaf, 1),
        max_depth=as_limit(max_depth),
        reference=stats.zeros(stats.encoding.n_classes, make=np.zeros),
        surrogates_ignore_missing=np.array(surrogate_style == 1),
        seed=np.zeros(n_trees, np.uint32),
        all_surrogates=np.ones(n_trees, bool),
        midpoint_goes_down=np.ones(n_trees, bool),
        max_surrogates=min(int(max_surrogates), n_features - 1),
        use_surrogate=int(use_surrogate),
        max_competitors=min(int(max_competitors), n_features - 1),
        learns_missing=learns_missing,
        draws=None if draws is None or draws >= n_features else draws,
    )


def least_sizes(min_split: Any, min_leaf: Any) -> tuple[Any, Any]:
    """The least rows to split and in a leaf. As in rpart, either sets the other's default."""
    if min_split is None:
        min_split = 20 if min_leaf is None else 3 * min_leaf
    if min_leaf is None:
        min_leaf = (min_split + 1) // 3 + (min_split < 2)  # A third, rounded, and at least 1.
    return min_split, min_leaf


def as_limit(value: Any, least: int = 0) -> Any:
    xp = namespace(value)
    value = xp.asarray(NO_LIMIT if value is None else value, np.float64)
    return xp.asarray(xp.clip(value, least, NO_LIMIT), np.int32)
