"""Hold the GPU's schedule to its budgets, on a machine that has no GPU.

Each job is rehearsed on the CPU with a card's backend. Its programs are then compiled for that card
by XLA's real GPU compiler. The exit status is 1 if a count is above its ceiling: its budget or,
until that is met, the count reached. Needs the extra ``gpu-budget``.
"""

import argparse
import contextlib
import os
import subprocess
import sys
from typing import NamedTuple

ROWS, FOREST_ROWS, FOREST_TREES = 200_000, 40_000, 16
CARD_NAMES = "T4", "A100", "H100"
COMPILE_BUDGET_SECONDS = 15


class Limit(NamedTuple):
    budget: float | None
    reached: tuple[float | None, ...] = (None,) * 3  # By card, where the budget is not met.

    def ceiling(self, card):
        return self.reached[CARD_NAMES.index(card)] or self.budget


LIMITS = {
    "tuning": {
        "kernels in one step": Limit(50, (52, None, None)),
        "  and for each chunk of nodes": Limit(None, (42, 39, 32)),
        "  and for each chunk of surrogates": Limit(None, (32, 34, 24)),
        "kernel launches in all steps": Limit(None, (4851, 4690, 2634)),
        "MB written by the least step": Limit(32),
        "written by the worst step, over 8 x its live bytes": Limit(1, (1.5, None, None)),
        "MB filled before the first step": Limit(0.3),
        "waits for the device": Limit(4),
        "loops in a step whose length the host reads": Limit(3, (5, 5, None)),
        "their read-backs for each level": Limit(3, (39.5, 39.5, 14.2)),
    },
    "forest": {
        "kernels in one step": Limit(50, (62, 52, 51)),
        "kernel launches in all steps": Limit(None, (20570, 20000, 11120)),
        "written by the worst step, over 8 x its live bytes": Limit(1, (1.49, 1.09, None)),
        "written for a node of 2 rows, over one of 256 bins": Limit(2 / 256, (0.09, 0.144, 0.266)),
        "download, over its real nodes": Limit(1, (1.021,) * 3),
    },
    "logistic": {
        "kernels in all programs": Limit(None, (278, 279, 278)),
        "loops whose length the host reads": Limit(None, (14,) * 3),
        "waits for the device": Limit(None, (6,) * 3),
    },
}


def fit(job):
    """A model, and what it downloaded."""
    import jax

    from benchmarks import linear_jobs, rehearsal, tree_jobs
    from benchmarks.workload import make_classification

    data = jax.device_put(make_classification(FOREST_ROWS if job == "forest" else ROWS))
    with rehearsal.count_downloads() as downloads:
        if job == "forest":
            return tree_jobs.forest_jaxcart(*data, FOREST_TREES), downloads
        work = tree_jobs.search_jaxcart if job == "tuning" else linear_jobs.logit_jaxcart
        return work(*data), downloads


def measure(job, card):
    """The job's counts in the order of its limits, and its compiled programs."""
    from benchmarks import absent_gpu, gpu_counts, rehearsal, tree_jobs
    from benchmarks.hlo import Module

    card = absent_gpu.CARDS[card]
    with contextlib.ExitStack() as stack:
        programs = stack.enter_context(rehearsal.note_programs())
        stack.enter_context(rehearsal.as_a_gpu(card.backend))
        rehearsal.check_kernel()  # Once in a process, so no part of a job.
        programs.clear()
        steps = stack.enter_context(rehearsal.note_steps())
        model, downloads = fit(job)
    programs = list(programs.values())
    compiled = [absent_gpu.compile_for(card, program) for program in programs]
    modules = [Module(program.text) for program in compiled]
    if job == "logistic":
        loops = [(module, loop) for module in modules for loop in module.all_loops(module.entry)]
        kernels = sum(len(module.kernels(module.entry)) for module in modules)
        kernels += sum(len(module.trip(loop)) for module, loop in loops if loop.opcode == "while")
        return [kernels, len(loops), downloads.waits], compiled
    (place,) = (i for i, program in enumerate(compiled) if program.name == "grow_trees")
    grower = gpu_counts.GrowerCounts(modules[place], programs[place], steps)
    if job == "forest":
        download = gpu_counts.download_ratio(model, downloads.n_bytes)
        counts = grower.kernels(), grower.launches(), grower.worst_step()
        return [*counts, grower.small_node_share(), download], compiled
    kernels = grower.kernels(), grower.kernels("search"), grower.kernels("surrogates")
    written = grower.least_step_bytes() / 1e6, grower.worst_step(), grower.filled_bytes() / 1e6
    waits = downloads.waits, grower.loops_in_a_step(), grower.read_backs() / tree_jobs.DEPTH
    return [*kernels, grower.launches(), *written, *waits], compiled


def report(job, card, counts):
    """Lines that set each count beside its limits, and whether all are within their ceilings."""
    lines, passes = [f"{f'{card}, {job}':56}{'count':>9}{'budget':>9}{'ceiling':>9}"], True
    for (name, limit), count in zip(LIMITS[job].items(), counts, strict=True):
        ceiling, budget = limit.ceiling(card), "" if limit.budget is None else f"{limit.budget:.3g}"
        is_over_budget = limit.budget is not None and count > limit.budget
        verdict = "FAILS" if count > ceiling else "over budget" if is_over_budget else ""
        lines.append(f"  {name:54}{count:9.5g}{budget:>9}{ceiling:9.5g}  {verdict}".rstrip())
        passes &= count <= ceiling
    return lines, passes


def check(job, card):
    # Before JAX starts. The plugin then compiles, but looks for no card.
    os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    os.environ |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "TF_CPP_MIN_LOG_LEVEL": "2"}
    counts, compiled = measure(job, card)
    lines, passes = report(job, card, counts)
    slowest = max(compiled, key=lambda program: program.seconds)
    budget = f"; budget {COMPILE_BUDGET_SECONDS} s" * (job == "tuning")
    lines.append(
        f"  {sum(program.seconds for program in compiled):.0f} s of processor time to compile "
        f"{len(compiled)} programs, {slowest.seconds:.0f} s of it {slowest.name}{budget}\n"
    )
    print(*lines, sep="\n", flush=True)
    return passes


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_budget", description=__doc__)
    parser.add_argument("--card", choices=CARD_NAMES, help="by default, all")
    parser.add_argument("--job", choices=list(LIMITS), help="by default, all")
    options = parser.parse_args()
    if options.card and options.job:
        return int(not check(options.job, options.card))
    command = [sys.executable, "-m", "benchmarks.gpu_budget"]  # Each must see jaxcart's import.
    return max(
        bool(subprocess.run([*command, "--card", card, "--job", job]).returncode)
        for card in ([options.card] if options.card else CARD_NAMES)
        for job in ([options.job] if options.job else LIMITS)
    )


if __name__ == "__main__":
    sys.exit(main())
