"""Many small arrays as a few, since an accelerator takes as long to send each as a large one."""

import math
from typing import Any

import jax

from jaxcart.core.arrays import namespace, pytree, static


@pytree
class Bundle:
    by_type: dict[str, Any]
    form: Any = static()  # The structure, and the shape and type of each array.

    @staticmethod
    def of(arrays: Any) -> "Bundle":
        leaves, structure = jax.tree.flatten(arrays)
        xp, by_type = namespace(*leaves), {}
        for kind in dict.fromkeys(leaf.dtype for leaf in leaves):
            by_type[kind.name] = xp.concatenate([a.ravel() for a in leaves if a.dtype == kind])
        return Bundle(by_type, (structure, tuple((a.shape, a.dtype.name) for a in leaves)))

    def open(self) -> Any:
        structure, fields = self.form
        ends, leaves = dict.fromkeys(self.by_type, 0), []
        for shape, kind in fields:
            start = ends[kind]
            ends[kind] += math.prod(shape)
            leaves.append(self.by_type[kind][start : ends[kind]].reshape(shape))
        return structure.unflatten(leaves)
