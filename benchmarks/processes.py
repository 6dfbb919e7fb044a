"""The processes that contenders run in: their environments, and a worker that can be cut off."""

import asyncio
import contextlib
import faulthandler
import importlib.util
import json
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import traceback

_SECONDS_TO_PRINT_STACKS = 0.2
_SECONDS_TO_DIE = 5  # A process that is stuck in a driver can outlive its kill.


def is_installed(package):
    if package == "glmnet":
        command = ["Rscript", "-e", "library(glmnet)"]
        return (
            shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode
        )
    return importlib.util.find_spec("sklearn" if package == "scikit-learn" else package)


def environment_of(contender, device):
    environment = os.environ | {"BENCHMARK_DEVICE": device}
    if contender == "jaxcart":
        environment["JAX_PLATFORMS"] = "cuda,cpu" if device == "gpu" else "cpu"
    elif contender.startswith(("xgboost", "lightgbm")):
        # Unbound, their threads can share one core, which would flatter us. The other peers are
        # left free, since their Python threads would inherit the main thread's one core.
        environment["OMP_PROC_BIND"] = "true"
    return environment


class JobError(Exception):
    """A job raised an exception, or its process died."""


class Worker:
    """A process that runs one job after another. A job that fails or hangs takes it along."""

    def __init__(self):
        self.process = self.environment = None

    async def run(self, function, arguments, environment, *, seconds, on_report):
        """Pass on what the generator ``"module:name"`` yields, or raise after ``seconds``."""
        if self.process is None or environment != self.environment:
            await self.start(environment)
        try:
            async with asyncio.timeout(seconds):
                self.process.stdin.write(json.dumps([function, arguments]).encode() + b"\n")
                while (report := await self.receive()) is not None:
                    on_report(report)
        except TimeoutError:
            await self.print_stacks()
            await self.stop()
            raise
        except JobError:
            await self.stop()
            raise

    async def start(self, environment):
        await self.stop()
        self.environment = environment
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.processes"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # A group of its own, so that its children end with it.
        )

    async def receive(self):
        if not (line := await self.process.stdout.readline()):
            raise JobError("its process died")
        kind, content = json.loads(line)
        if kind == "error":
            raise JobError(content)
        return content

    async def print_stacks(self):
        with contextlib.suppress(ProcessLookupError):
            self.process.send_signal(signal.SIGUSR1)
        await asyncio.sleep(_SECONDS_TO_PRINT_STACKS)

    async def stop(self):
        process, self.process = self.process, None
        if process is None:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), _SECONDS_TO_DIE)


def answers(function, arguments):
    try:
        for report in pkgutil.resolve_name(function)(*arguments):
            yield "report", report
    except Exception as error:
        traceback.print_exc()
        yield "error", f"{type(error).__name__}: {error}".splitlines()[0][:500]
    else:
        yield "end", None


def serve():
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not mix with the answers.
    for request in sys.stdin:
        for answer in answers(*json.loads(request)):
            print(json.dumps(answer), file=channel, flush=True)


if __name__ == "__main__":
    serve()
