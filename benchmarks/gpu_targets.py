"""The speed targets on a GPU: each one's job and peers, its timing, and the verdict."""

import statistics
from dataclasses import dataclass
from functools import partial

import joblib

from benchmarks.jobs import JOBS
from benchmarks.measure import prepare, time_once, time_warm
from benchmarks.processes import is_installed
from benchmarks.traces import trace

OURS, GPU_PEER = "jaxcart", "xgboost"
N_TREES = 100
WARM_SECONDS = 1
SLOW_PEER_SECONDS = 4  # A CPU peer compiles nothing, so a longer first run counts as warm.
# A CPU runs a GPU's scatter as a loop, so growing even small trees gives a million events.
TRACED_ON_CPU = "logistic", "predict-forest"


@dataclass(frozen=True)
class Target:
    job_name: str
    device_data: bool = True

    @property
    def job(self):
        return JOBS[self.job_name]

    @property
    def speedup(self):
        return self.job.target_on("gpu", self.device_data)

    @property
    def peers(self):
        if GPU_PEER in self.job.contenders:
            return [GPU_PEER]
        return [name for name in self.job.contenders if name != OURS]


def find_targets():
    for name, job in JOBS.items():
        if job.target_on("gpu") > 1:
            yield name, Target(name)
        if job.host_data_target:
            yield f"{name}-host", Target(name, device_data=False)


TARGETS = dict(find_targets())


def missing_packages(contender, device):
    needs_cupy = contender == GPU_PEER and device == "gpu"
    packages = [contender.split()[0], *["cupy"] * needs_cupy]
    return [package for package in packages if not is_installed(package)]


def warm_runs(work, first, device):
    if device == "gpu":
        walls, _, quality = time_warm(work, first, WARM_SECONDS)
        return walls, quality
    wall, _, quality = time_once(work)
    return [wall], quality


def time_ours(name, rows, device):
    """In stages, so that a time limit loses only the later ones."""
    target = TARGETS[name]
    work = prepare(target.job, OURS, rows, target.device_data)
    first = time_once(work)[0]
    yield {"lines": [f"first run, with any compilation: {first:.2f} s"]}
    walls, quality = warm_runs(work, first, device)
    yield timing(walls)
    yield {"lines": [f"{target.job.quality}: {quality():.4g}"]}
    if device == "gpu" or name in TRACED_ON_CPU:
        yield {"lines": trace(work, device)}


def time_peer(name, peer, rows, device):
    target = TARGETS[name]
    work = prepare(target.job, peer, rows, target.device_data and device == "gpu")
    scale, note = 1, ""
    if name == "forest" and (n_trees := joblib.cpu_count()) < N_TREES:  # All would take minutes.
        work, scale = partial(work, n_estimators=n_trees), N_TREES / n_trees
        note = f"scaled from {n_trees} of {N_TREES} trees, one for each core"
    first, _, quality = time_once(work)
    walls = [first]
    if peer == GPU_PEER or first < SLOW_PEER_SECONDS:
        walls, quality = warm_runs(work, first, device)
    yield timing([scale * wall for wall in walls], note)
    yield {"lines": [f"{target.job.quality}: {quality():.4g}"]}


def timing(walls, note=""):
    seconds = statistics.median(walls)
    runs = f"median of {len(walls)} runs" if len(walls) > 1 else "one run"
    line = f"time: {seconds:.4f} s ({'; '.join(filter(None, [runs, note]))})"
    return {"seconds": seconds, "note": note, "lines": [line]}


def verdict(name, timings, device):
    """One line, from the timing of each contender that has one."""
    if OURS not in timings:
        return "not timed"
    ours, peers = timings[OURS]["seconds"], timings.keys() - {OURS}
    if not peers:
        return f"{ours:.4f} s; no peer was timed"
    peer = min(peers, key=lambda peer: timings[peer]["seconds"])
    theirs, note = timings[peer]["seconds"], timings[peer]["note"]
    line = f"{ours:.4f} s; {peer} {theirs:.4f} s" + (f" ({note})" if note else "")
    if device != "gpu":
        return line
    target, speedup = TARGETS[name], theirs / ours
    line += f"; {speedup:.1f}x, target {target.speedup:g}x "
    line += "met" if speedup >= target.speedup else "MISSED"
    untimed = [peer for peer in target.peers if peer not in peers]
    return line + (f", without {', '.join(untimed)}" if untimed else "")
