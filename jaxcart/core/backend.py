"""The one value that says how a device is used. It never changes a tree."""

from enum import Enum


class Backend(Enum):
    """Chosen once from the device, and passed down. A CPU can run any of them."""

    CPU = "cpu"  # Scalar loops in one kernel, a node at a time: see `core.native`.
    CPU_BLOCKS = "cpu_blocks"  # For a mesh or a caller's own program, which cannot hold that.
    GPU = "gpu"
    HOPPER = "hopper"  # A GPU that also runs the shared-memory histogram kernel.
    TPU = "tpu"

    @property
    def is_scalar(self) -> bool:
        return self is Backend.CPU

    @property
    def is_host(self) -> bool:
        """Its arrays are NumPy's without a copy, and its work should fit a core's cache."""
        return self in (Backend.CPU, Backend.CPU_BLOCKS)

    @property
    def is_gpu(self) -> bool:
        """Each kernel costs a launch, however little it does."""
        return self in (Backend.GPU, Backend.HOPPER)

    @property
    def accumulates(self) -> bool:
        """Its histograms hold running totals, which cost its kernel nothing and XLA a pass."""
        return self is Backend.HOPPER

    @property
    def has_float64(self) -> bool:
        """A TPU's is a pair of float32: it has their range, and its bits cannot be read."""
        return self is not Backend.TPU

    @property
    def portable(self) -> "Backend":
        """What also runs under a caller's ``jit``, ``vmap`` and ``scan``."""
        return {Backend.CPU: Backend.CPU_BLOCKS, Backend.HOPPER: Backend.GPU}.get(self, self)
