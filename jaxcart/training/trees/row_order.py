"""An order of a table's rows that moves each only within its block, and so takes no second copy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcart.core.trees.growing.samples import Lists, Samples
from jaxcart.runtime.threads import in_parallel

_BLOCK = 2**16


@dataclass(frozen=True)
class RowOrder:
    offsets: np.ndarray  # Each row's place in its block.

    @staticmethod
    def by(keys: np.ndarray) -> "RowOrder":
        """Sorted within each block by keys of at most 16 bits."""
        offsets = np.empty(len(keys), np.uint16)

        def sort(block: slice) -> None:
            order = np.argsort(keys[block].astype(np.uint16), kind="stable")
            offsets[block][order] = np.arange(len(order), dtype=np.uint16)

        list(in_parallel(sort, _blocks(len(keys))))
        return RowOrder(offsets)

    def places(self, rows: np.ndarray) -> np.ndarray:
        return rows & -_BLOCK | self.offsets[rows]

    def of_samples(self, samples: Any) -> Samples:
        """The same rows, by their places. Flags are rearranged in place."""
        if isinstance(samples, Lists):
            return replace(samples, rows=self.places(np.asarray(samples.rows)))
        for flags in samples.is_member:
            self.arrange(flags)
        return samples

    def arrange(self, array: np.ndarray) -> np.ndarray:
        """In place. Rows of padding stay where they are."""
        rows = array.reshape(len(array), -1).view(f"V{array.strides[0]}")[:, 0]
        for block in _blocks(len(self.offsets)):
            rows[block][self.offsets[block]] = rows[block].copy()
        return array


def _blocks(n_rows: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, n_rows)) for start in range(0, n_rows, _BLOCK)]
