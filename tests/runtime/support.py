"""The table, the comparisons and the launcher that the tests of meshes share."""

import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import jax
import numpy as np
import pandas as pd

N_ROWS, FIRST_SHARE = 1501, 1100


def make_table():
    """Only rows after `FIRST_SHARE` have the colour amber, the class "early", or any `late`."""
    rng = np.random.default_rng(0)
    later = np.arange(N_ROWS) >= FIRST_SHARE
    colour = rng.choice(["blue", "green", "red"], N_ROWS).astype(object)
    colour[later & (rng.random(N_ROWS) < 0.4)] = "amber"
    X = pd.DataFrame(
        {
            "size": rng.normal(size=N_ROWS) + later,
            "age": np.where(rng.random(N_ROWS) < 0.1, np.nan, rng.integers(80, size=N_ROWS)),
            "colour": colour,
            "late": np.where(later, rng.normal(size=N_ROWS), np.nan),
        }
    )
    y = X["size"] + X["age"].fillna(40) / 40 + 2 * (colour == "amber") + rng.logistic(size=N_ROWS)
    labels = np.where(later & (rng.random(N_ROWS) < 0.2), "early", np.where(y > 1, "yes", "no"))
    weight = rng.random(N_ROWS) * (rng.random(N_ROWS) > 0.05)
    return X, y.to_numpy(), labels, weight


def assert_identical(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def assert_same_tree(first, second):
    assert first.get_n_leaves() > 10
    assert first.schema_ == second.schema_
    assert_identical(first.tree_, second.tree_)
    pd.testing.assert_frame_equal(first.cp_table_, second.cp_table_, check_exact=True)


def assert_same_linear_model(first, second):
    assert list(first.coef_names_) == list(second.coef_names_)
    np.testing.assert_allclose(first.coef_, second.coef_, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(first.intercept_, second.intercept_, rtol=1e-9, atol=1e-11)
    for name in ("covariances", "residual_quantiles", "deviance", "null_deviance", "n_rows"):
        found, expected = (getattr(model._statistics_, name) for model in (first, second))
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-11, err_msg=name)


def checks_in(namespace):
    return [name for name in namespace if name.startswith("check_")]


def run_checks(namespace, *arguments):
    """Print each check's traceback, or None, as the last line."""
    failures = dict.fromkeys(checks_in(namespace))
    for name in failures:
        try:
            namespace[name](*arguments)
        except BaseException:  # What pytest.raises throws is no Exception.
            failures[name] = traceback.format_exc()
    print(json.dumps(failures))


def launch(module, n_devices, arguments=((),)):
    """Run a module once for each set of arguments, all at once, and return what each printed.

    The number of CPU devices is fixed when JAX starts, so these need processes of their own.
    """
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(n_devices)}
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, str(number)) for number in range(len(arguments))]
        processes = []
        try:
            for log, own in zip(logs, arguments, strict=True):
                with log.open("w") as output:
                    command = [sys.executable, "-m", module, *map(str, own)]
                    root, environment = Path(__file__).parents[2], os.environ | settings
                    processes.append(
                        subprocess.Popen(command, stdout=output, cwd=root, env=environment)
                    )
            assert not any(process.wait(timeout=600) for process in processes)
        finally:
            for process in processes:
                process.kill()
        return [json.loads(log.read_text().splitlines()[-1]) for log in logs]
