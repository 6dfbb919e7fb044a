"""In under ten minutes on a GPU: check that its models equal the CPU's, time each speed target
beside the peers that are installed, and show where the time goes.

Each job has a process and a time limit of its own, and reports as it ends. The exit status is 1 if
a comparison with the CPU does not pass or one of jaxcart's jobs raises an error. A missed speed
target is only printed.
"""

import argparse
import asyncio
import signal
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from importlib import metadata

import joblib

from benchmarks.agreement import CHECKS
from benchmarks.gpu_targets import GPU_PEER, OURS, TARGETS, missing_packages, verdict
from benchmarks.processes import JobError, Worker, environment_of

DEADLINE_SECONDS = 560  # Leaves time to end the last job.
LIMIT_SECONDS = {"device": 60, "equality": 150, "ours": 90, "peer": 45}
MOST_WORKERS = {"gpu": 8, "cpu": 2}
FEWEST_SECONDS = 3  # No job is started with less left.
EQUALITY_ROWS = 60_000  # Enough that a tree's features are binned.
SMALL_ROWS = 1000
N_DIFFERENCES = 5
NOT_GPU_TIMES = "These are not GPU times: a CPU takes the GPU's branches, on small tables."


@dataclass
class Step:
    kind: str  # A key of LIMIT_SECONDS.
    name: str
    function: str  # A generator of reports, as "module:name".
    arguments: list
    contender: str = OURS
    about: str = ""
    seconds: float | None = None  # Instead of the limit of its kind.
    status: str = "skipped"
    reports: list = field(default_factory=list)

    @property
    def label(self):
        return f"{self.name} ({self.contender})" if self.kind in ("ours", "peer") else self.name

    @property
    def fails_the_check(self):
        if self.kind in ("device", "equality"):
            return self.status != "ok"
        return self.kind == "ours" and self.status == "error"


def say(*lines):
    print(*lines, sep="\n", flush=True)


def describe_device(device):
    import jax

    kind, cores = jax.devices(device)[0].device_kind, joblib.cpu_count()
    versions = [f"{name} {metadata.version(name)}" for name in ("jax", "scikit-learn")]
    yield {"lines": [", ".join([kind, f"{cores} cores", *versions])]}


def equality_step(name, device):
    rows = EQUALITY_ROWS if device == "gpu" else SMALL_ROWS
    return Step("equality", name, "benchmarks.agreement:check", [name, rows, device])


def timing_step(name, contender, device):
    job = TARGETS[name].job
    rows = job.rows_on(device) if device == "gpu" else SMALL_ROWS
    about = f"{job.title}; {rows:,} rows"
    if contender == OURS:
        function, arguments = "benchmarks.gpu_targets:time_ours", [name, rows, device]
        return Step("ours", name, function, arguments, contender, about)
    function, arguments = "benchmarks.gpu_targets:time_peer", [name, contender, rows, device]
    return Step("peer", name, function, arguments, contender, about)


def plan(names, device):
    """The most valuable steps come first, since the deadline may cut off the last."""
    targets = [name for name in TARGETS if name in names]
    targets.sort(key=lambda name: "forest" in name)  # They take longest.
    peers = [timing_step(name, peer, device) for name in targets for peer in TARGETS[name].peers]
    return [
        Step("device", "device", "benchmarks.gpu_check:describe_device", [device]),
        *(equality_step(name, device) for name in CHECKS if name in names),
        *(timing_step(name, OURS, device) for name in targets),
        *sorted(peers, key=lambda step: step.contender != GPU_PEER),
    ]


def environment_for(step, device, cache):
    environment = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
        **environment_of(step.contender, device),
    }
    environment.pop("JAXCART_BACKEND", None)
    if device == "cpu":
        environment["JAXCART_BACKEND"] = "gpu"
    elif step.kind != "ours":  # Comparisons share the GPU.
        environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return environment


def lines_of(report):
    if "differences" not in report:
        return report["lines"]
    if not (differences := report["differences"]):
        largest = report["largest"]
        return [f"within {largest:.0e} of the CPU's" if largest else "identical to the CPU's"]
    n_more = len(differences) - N_DIFFERENCES
    return differences[:N_DIFFERENCES] + [f"and {n_more} more results"] * (n_more > 0)


@dataclass
class Run:
    device: str
    deadline: float  # By the monotonic clock.
    cache: str  # For compiled programs, unless the environment names a folder.

    async def attempt(self, step, worker):
        """The step's status and the reason for it."""
        if missing := step.kind == "peer" and missing_packages(step.contender, self.device):
            return "not installed", f"needs {' and '.join(missing)}"
        if (left := self.deadline - time.monotonic()) < FEWEST_SECONDS:
            return "skipped", "the deadline has come"
        seconds = min(step.seconds or LIMIT_SECONDS[step.kind], left)
        request = step.function, step.arguments, environment_for(step, self.device, self.cache)
        try:
            await worker.run(*request, seconds=seconds, on_report=step.reports.append)
        except TimeoutError:
            return "timed out", "cut off by the deadline" if seconds == left else "over its limit"
        except JobError as error:
            return "error", str(error)
        differs = any(report.get("differences") for report in step.reports)
        return "DIFFERS" if differs else "ok", step.about

    async def take_steps(self, queue, worker):
        for step in queue:
            start = time.monotonic()
            step.status, reason = await self.attempt(step, worker)
            heading = f"[{time.monotonic() - start:3.0f} s] {step.label}: {step.status}"
            lines = [f"    {line}" for report in step.reports for line in lines_of(report)]
            say(f"{heading}. {reason}" if reason else heading, *lines)
            if self.device == "gpu":  # On a CPU, jobs share a process for its compiled programs.
                await worker.stop()

    async def take_all(self, steps, workers):
        try:
            await self.take_steps(of_kind(steps, "device"), workers[0])
            if any(step.fails_the_check for step in of_kind(steps, "device")):
                return say("No device answered. Without a GPU, try --device cpu.")
            # Jobs run side by side unless their times count.
            timed = ["ours", "peer"]
            together, alone = ([], timed) if self.device == "gpu" else (timed, [])
            queue = iter(of_kind(steps, "equality", *together))
            await asyncio.gather(*(self.take_steps(queue, worker) for worker in workers))
            await self.take_steps(of_kind(steps, *alone), workers[0])
        finally:
            await asyncio.gather(*(worker.stop() for worker in workers))


def of_kind(steps, *kinds):
    return [step for step in steps if step.kind in kinds]


def summarise(steps, device):
    timings = defaultdict(dict)
    for step in steps:
        for report in step.reports:
            if "seconds" in report:
                timings[step.name][step.contender] = report
    checks = [step.status == "ok" for step in of_kind(steps, "equality")]
    say("", f"{sum(checks)} of {len(checks)} comparisons with the CPU passed.")
    if device == "cpu":
        say(NOT_GPU_TIMES)
    for step in of_kind(steps, "ours"):
        say(f"{step.name:18}{verdict(step.name, timings[step.name], device)}")
    for status in dict.fromkeys(step.status for step in steps if step.status != "ok"):
        say(f"{status}: {', '.join(step.label for step in steps if step.status == status)}")


def run_check(steps, device, *, seconds=DEADLINE_SECONDS, n_workers=1):
    """Take the steps, print what they find, and return the exit status."""
    start = time.monotonic()
    if device == "cpu":
        say(NOT_GPU_TIMES)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        run = Run(device, start + seconds, cache)
        asyncio.run(run.take_all(steps, [Worker() for _ in range(n_workers)]))
    summarise(steps, device)
    has_failed = any(step.fails_the_check for step in steps)
    say(f"{'FAILED' if has_failed else 'Passed'} in {time.monotonic() - start:.0f} s.")
    return int(has_failed)


def main():
    known = [*CHECKS, *TARGETS]
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="job", help=f"any of: {', '.join(known)}")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu", help="cpu: a rehearsal")
    parser.add_argument("--deadline", type=float, default=DEADLINE_SECONDS, help="seconds in all")
    parser.add_argument("--limit", type=float, help="seconds for each job, instead of its own")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(known):
        parser.error(f"unknown jobs {sorted(unknown)}; choose from {known}")
    # Workers are in groups of their own, so they end only if this process lives to end them.
    signal.signal(signal.SIGTERM, lambda number, _: signal.raise_signal(signal.SIGINT))
    n_workers = min(joblib.cpu_count(), MOST_WORKERS[options.device])
    steps = plan(options.jobs or known, options.device)
    steps = [replace(step, seconds=options.limit) for step in steps]
    return run_check(steps, options.device, seconds=options.deadline, n_workers=n_workers)


if __name__ == "__main__":
    sys.exit(main())
