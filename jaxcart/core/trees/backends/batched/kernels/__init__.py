"""One histogram function, with a kernel for each kind of device."""

from jaxcart.core.trees.backends.batched.kernels import one_hot, scatter, shared_memory, tiled
from jaxcart.core.trees.backends.batched.kernels.job import Job
from jaxcart.core.trees.criteria.sums import Sums


def count(job: Job) -> Sums:
    """Sum the rows of each span by class and code: [slots, classes, cells] for each channel.

    If the backend `accumulates`, a cell also holds the lower codes of its lane.
    """
    schedule, backend = job.source.schedule, job.source.schedule.backend
    if backend.accumulates and shared_memory.can_run(job.source):
        return schedule.across_devices(shared_memory.count(job))
    kernel = scatter.count if backend.is_gpu else tiled.count if backend.is_host else one_hot.count
    sums = schedule.across_devices(kernel(job))
    return tuple(map(job.accumulate, sums)) if backend.accumulates else sums
