"""The two ways to bin, count and search: `cpu` by scalars, `batched` by arrays."""

from jaxtyping import Bool, Float

from jaxcart.core.arrays import AnyArray
from jaxcart.core.backend import Backend
from jaxcart.core.trees.backends.batched import binning as batched
from jaxcart.core.trees.backends.batched.store import ChunkStore
from jaxcart.core.trees.backends.cpu import binning as cpu
from jaxcart.core.trees.backends.cpu.store import NodeStore
from jaxcart.core.trees.binning.codes import Codes, Extremes
from jaxcart.core.trees.binning.layout import Layout
from jaxcart.core.trees.growing.histograms import Source, Store


def assign_bins(
    X: Float[AnyArray, "rows features"],
    counted: Bool[AnyArray, " rows"],
    edges: Float[AnyArray, " cells"],
    layout: Layout,
    *,
    backend: Backend,
) -> tuple[Codes, Extremes]:
    """The codes of all rows under flattened edges, and the extremes of the `counted` ones."""
    if backend.is_scalar:
        return cpu.assign_bins(X, counted, edges, layout)
    return batched.assign_bins(X, counted, edges, layout, backend)


def empty_store(source: Source, *, finds_surrogates: bool) -> Store:
    if source.schedule.backend.is_scalar:
        return NodeStore.empty(source, (1 + source.binned.layout.has_missing) * finds_surrogates)
    return ChunkStore.empty(source)
