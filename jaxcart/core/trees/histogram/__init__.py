"""One histogram function, with a kernel for each kind of device."""

import jax

from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.histogram import one_hot, scatter, shared_memory, tiled
from jaxcart.core.trees.histogram.job import Job
from jaxcart.core.trees.schedule import Schedule
from jaxcart.core.trees.spans import Spans
from jaxcart.core.trees.target import Sums, Target


def histogram(
    binned: Binned,
    target: Target,
    listed: jax.Array,
    spans: Spans,
    schedule: Schedule,
    drawn: jax.Array | None = None,
    draws: int | None = None,
) -> Sums:
    """Sum the rows of each span by class and code: [slots, classes, cells] for each channel.

    The cells are those of every column, or of each slot's `drawn` [slots, lanes] columns.
    """
    job = Job(binned, target, listed, spans, drawn, binned.layout.lane_widths(draws))
    return schedule.across_devices(_run(job, schedule))


def _run(job: Job, schedule: Schedule) -> Sums:
    if schedule.kernel == "tiled":
        return tiled.histogram(job, schedule)
    if schedule.kernel == "one_hot":
        return one_hot.histogram(job, schedule)
    if schedule.kernel == "shared_memory" and shared_memory.can_run(job):
        return shared_memory.histogram(job)
    return scatter.histogram(job, schedule)
