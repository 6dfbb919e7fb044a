"""How the tuning job's time and memory grow with rows, features, classes and folds.

Each size runs in a process of its own, timed as in `python -m benchmarks`. "peak" is that process's
host memory, with the table and the libraries. The last part fits small tables of many shapes in
one process, whose memory should level off once the size buckets are compiled.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np

from benchmarks.measure import measure, peak_memory
from benchmarks.tree_jobs import CPS, DEPTH, N_FOLDS, fitted_quality
from benchmarks.workload import make_regression

GROWTH = 10
N_REPORTS = 10


def make_table(rows, features, classes, seed=0):
    X, latent = make_regression(rows, features, seed)
    return X, np.digitize(latent, np.quantile(latent, np.arange(1, classes) / classes))


def tune(X, y, folds):
    import jaxcart as jc

    search = jc.GridSearchCV(jc.CARTClassifier(max_depth=DEPTH), {"cp": CPS}, cv=folds)
    return fitted_quality(search.fit(X, y), X, y)


def measure_size(rows, features, classes, folds, launched):
    job = SimpleNamespace(
        table=functools.partial(make_table, features=features, classes=classes),
        setup={},
        contenders={"jaxcart": functools.partial(tune, folds=folds)},
    )
    return measure(job, "jaxcart", rows, False, launched)


def report_sizes(base):
    print(f"Tuning {len(CPS)} values of cp, depth {DEPTH}")
    sizes = "".join(f"{name:>11}" for name in base)
    print(f"{sizes}{'cold s':>9}{'warm s':>9}{'x base':>8}{'peak MB':>9}{'x base':>8}")
    first = None
    for size in (base, *({**base, name: GROWTH * value} for name, value in base.items())):
        request = json.dumps({**size, "launched": time.time()})
        command = [sys.executable, "-m", "benchmarks.scaling", "--measure", request]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        found = json.loads(output.splitlines()[-1])
        first = first or found
        print(
            "".join(f"{value:11,}" for value in size.values()),
            f"{found['cold']:8.2f}{found['warm']:9.3f}{found['warm'] / first['warm']:8.1f}"
            f"{found['peak'] / 1e6:9.0f}{found['peak'] / first['peak']:8.1f}",
            flush=True,
        )


def report_varied_fits(n_fits):
    import jaxcart as jc

    print("\nTrees and logistic regressions on 100 to 20,000 rows and 12 to 14 features")
    print(f"{'fits':>11}{'seconds':>9}{'peak MB':>9}")
    rng, start = np.random.default_rng(0), time.perf_counter()
    for number in range(1, n_fits + 1):
        rows = int(100 * 200 ** rng.random())
        cp, depth = 10 ** rng.uniform(-3, -1), int(rng.integers(2, 12))
        tree, linear = jc.CARTClassifier(cp=cp, max_depth=depth), jc.LogisticRegression(alpha=cp)
        X, y = make_table(rows, int(rng.integers(12, 15)), 2, number)
        (tree if number % 2 else linear).fit(X, y).predict(X)
        if number % max(n_fits // N_REPORTS, 1) == 0:
            seconds = time.perf_counter() - start
            print(f"{number:11,}{seconds:9.1f}{peak_memory() / 1e6:9.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    base = {"rows": 100_000, "features": 28, "classes": 2, "folds": N_FOLDS}
    for name, value in base.items():
        parser.add_argument(f"--{name}", type=int, default=value, help="of the base size")
    parser.add_argument("--fits", type=int, default=1000, help="of varied shapes")
    parser.add_argument("--only", choices=["sizes", "fits"])
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(measure_size(**options.measure)))
    os.environ["JAX_PLATFORMS"] = "cuda,cpu" if options.device == "gpu" else "cpu"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    if options.only != "fits":
        report_sizes({name: getattr(options, name) for name in base})
    if options.only != "sizes":
        report_varied_fits(options.fits)


if __name__ == "__main__":
    main()
