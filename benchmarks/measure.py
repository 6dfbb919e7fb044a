"""Time one contender on one job, in a process of its own, and print the figures as JSON."""

import json
import resource
import statistics
import sys
import time
from functools import partial

from benchmarks.jobs import JOBS

_WARM_SECONDS = 3  # Warm runs go on until about then, within the counts below.
_LONG_SECONDS = 12  # After a longer first run, one warm run is enough.
_WARM_RUNS = range(3, 16)


def to_device(package, array):
    if package == "jaxcart":
        import jax

        with jax.enable_x64(True):
            return jax.device_put(array).block_until_ready()
    if package == "xgboost":
        import cupy

        return cupy.asarray(array)
    return array


def peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def prepare(job, name, rows, device_data):
    """The contender's timed work, as a function of no arguments."""
    table = job.table(rows)
    prepared = [job.setup[name](*table)] if name in job.setup else []
    if device_data:
        package = name.split()[0]
        table = [part if hasattr(part, "columns") else to_device(package, part) for part in table]
    return partial(job.contenders[name], *prepared, *table)


def time_once(work):
    wall, cpu = time.perf_counter(), time.process_time()
    quality = work()
    return time.perf_counter() - wall, time.process_time() - cpu, quality


def time_warm(work, cold, seconds=_WARM_SECONDS):
    """The wall and CPU times of each warm run, and the last one's quality function."""
    walls, cpus = [], []
    while len(walls) < (1 if cold > _LONG_SECONDS else _WARM_RUNS.start) or (
        sum(walls) < seconds and len(walls) < _WARM_RUNS[-1]
    ):
        quality = None  # It holds the last model.
        wall, cpu, quality = time_once(work)
        walls.append(wall)
        cpus.append(cpu)
    return walls, cpus, quality


def measure(job, name, rows, device_data, launched):
    startup = time.time() - launched
    work = prepare(job, name, rows, device_data)
    cold = time_once(work)[0]
    walls, cpus, quality = time_warm(work, cold)
    peak = peak_memory()
    return {
        "cold": startup + cold,
        "warm": statistics.median(walls),
        "cores": sum(cpus) / sum(walls),
        "peak": peak,
        "quality": float(quality()),
    }


if __name__ == "__main__":
    job_name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(measure(JOBS[job_name], *arguments)))
