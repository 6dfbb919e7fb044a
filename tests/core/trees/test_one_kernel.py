"""The CPU's loops are fast only as one kernel that copies nothing. Neither changes a result."""

import re
from collections import Counter
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from benchmarks.traces import cpu_spans
from jaxcart import CARTRegressor, GridSearchCV, RandomForestClassifier
from jaxcart.core import native
from jaxcart.runtime.runner import Runner

FEW = 150  # Calls by XLA's runtime for one run of a program: its kernel, and copies of results.


@pytest.fixture(autouse=True)
def the_cpus_own_backend(monkeypatch):
    monkeypatch.delenv("JAXCART_BACKEND", raising=False)


def table(n_rows=40_000):
    """Large enough for the arrays that XLA would rather share among threads."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5))).add_prefix("x")
    X["g"] = pd.Categorical(rng.integers(300, size=n_rows))
    y = X["x0"] + X["g"].cat.codes % 2 + rng.normal(size=n_rows)
    return X.mask(rng.random(X.shape) < 0.05), y


def calls_by_program(work, folder):
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    options.host_tracer_level = 3  # From JAX 0.12, lower ones leave the operations out.
    with jax.profiler.trace(folder, profiler_options=options):
        work()
    (path,) = folder.rglob("*.xplane.pb")
    spans = cpu_spans(jax.profiler.ProfileData.from_file(str(path)))
    return Counter(span.program.removeprefix("jit_") for span in spans)


@pytest.fixture
def native_runs(monkeypatch):
    runs, natively = [], Runner.natively

    def watch(run, function, *arguments, **static):
        runs.append((function, arguments, static))
        return natively(run, function, *arguments, **static)

    monkeypatch.setattr(Runner, "natively", watch)
    return runs


@pytest.mark.parametrize(
    ("model", "programs"),
    [
        (
            GridSearchCV(CARTRegressor(device="cpu"), {"cp": [1e-4, 1e-2]}, cv=2),
            {"assign_bins", "grow_trees", "route_held_out", "_from_roots"},
        ),
        (
            RandomForestClassifier(n_estimators=1, device="cpu"),
            {"assign_bins", "grow_trees", "sum_values"},
        ),
    ],
    ids=["search", "forest"],
)
def test_each_scalar_program_runs_as_one_kernel(model, programs, native_runs, tmp_path):
    X, y = table()

    def work():
        clone(model).fit(X, y > 0).predict(X)

    work()
    native_runs.clear()
    calls = calls_by_program(work, tmp_path)
    runs = Counter(function.__name__ for function, *_ in native_runs)
    assert set(runs) == programs
    # From JAX 0.12, binning is a kernel and some 20 calls for each of this table's 16 tiles.
    for_tiles = {"assign_bins": 16 * 20} if jax.__version_info__ >= (0, 12) else {}
    for program, count in runs.items():
        assert count <= calls[program] <= (FEW + for_tiles.get(program, 0)) * count, program


def test_a_loop_that_is_not_one_kernel_would_be_noticed(tmp_path):
    def fill(array):
        return native.loop(array[0] + 500, lambda i, a: a.at[a[:9].sort() % 7].add(i), array)

    program, array = jax.jit(fill), jax.device_put(np.zeros(10**6, np.int32), jax.devices("cpu")[0])
    program(array)
    assert calls_by_program(lambda: program(array).block_until_ready(), tmp_path)["fill"] > FEW


def test_the_grower_copies_no_list_or_pool_at_each_step(native_runs, x64):
    """A copy makes a fit's time quadratic."""
    X, y = table(9000)
    CARTRegressor(max_bins=16, device="cpu").fit(
        X.assign(g=X["g"].cat.codes % 20).astype({"g": "category"}), y
    )
    function, arguments, static = native_runs[-1]
    program = jax.jit(
        partial(native.as_one_kernel(function), **static), compiler_options=native.OPTIONS
    )
    text = program.lower(*arguments).compile().as_text()
    bodies = set(re.findall(r"body=(%[\w.-]+)", text))
    loops = [part for part in text.split("\n\n") if part.strip().split(" ")[0] in bodies]
    copied = re.findall(r"\[(\d+)[\d,]*\]\S* copy\(", "".join(loops))
    assert len(loops) > 20
    assert max(map(int, copied), default=0) < 4096
