"""One histogram function, with a kernel for each kind of device."""

from jaxcart.core.backend import Backend
from jaxcart.core.trees.backends.batched.kernels import one_hot, scatter, shared_memory, tiled
from jaxcart.core.trees.backends.batched.kernels.job import Job
from jaxcart.core.trees.criteria.sums import Sums


def count(job: Job) -> Sums:
    """Sum the rows of each span by class and code: [slots, classes, cells] for each channel."""
    schedule, backend = job.source.schedule, job.source.schedule.backend
    kernel = scatter.count if backend.is_gpu else tiled.count if backend.is_host else one_hot.count
    if backend is Backend.HOPPER and shared_memory.can_run(job.source):
        kernel = shared_memory.count
    return schedule.across_devices(kernel(job))
