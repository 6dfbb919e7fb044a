"""The check's own machinery, on jobs that fit nothing. Its workers import this file for them."""

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks import agreement, gpu_targets, traces
from benchmarks.gpu_check import Step, plan, run_check


def answer():
    print("A library's chatter")
    yield {"lines": ["answered"]}


def hang(lock):
    """With a child process that holds a lock for as long as it lives."""
    with open(lock, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], stdin=file)
    yield {"lines": ["got this far"]}
    time.sleep(600)


def crash():
    yield os._exit(1)


def fail():
    yield int("no number")


def depend_on_the_backend():
    def results(rows, device):
        return {"predict": [0, os.environ.get("JAXCART_BACKEND") == "gpu"]}

    agreement.CHECKS["wrong"] = results, agreement.TREE_TOLERANCE
    yield from agreement.check("wrong", 2, "cpu")


def step(kind, job, *arguments):
    return Step(kind, job.__name__, f"{__name__}:{job.__name__}", list(arguments))


@pytest.fixture(autouse=True)
def in_the_repository(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])


def test_a_hanging_job_is_cut_off_with_its_children_and_the_next_reports(tmp_path, capsys):
    hanging = step("equality", hang, str(tmp_path / "lock"))
    hanging.seconds = 2
    steps = [step("device", answer), hanging, step("ours", answer)]
    assert run_check(steps, "cpu") == 1
    assert [step.status for step in steps] == ["ok", "timed out", "ok"]
    assert "hang: timed out. over its limit\n    got this far" in capsys.readouterr().out
    with open(tmp_path / "lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_the_deadline_cuts_off_one_job_and_skips_the_rest(tmp_path, capsys):
    steps = [step("ours", hang, str(tmp_path / "lock")), step("ours", answer)]
    assert run_check(steps, "gpu", seconds=3.5) == 0
    assert [step.status for step in steps] == ["timed out", "skipped"]
    assert "skipped: answer (jaxcart)" in capsys.readouterr().out


def test_a_wrong_result_fails_the_check(capsys):
    assert run_check([step("equality", depend_on_the_backend)], "cpu") == 1
    assert "predict differs in 1 of 2 values, first at 1: 1, but 0" in capsys.readouterr().out


def test_errors_and_crashes_are_reported_by_workers_side_by_side(capsys):
    steps = [step("ours", crash), step("ours", fail), step("ours", answer)]
    assert run_check(steps, "cpu", n_workers=2) == 1
    assert [step.status for step in steps] == ["error", "error", "ok"]
    assert "ValueError: invalid literal" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "status", "fails"),
    [("equality", "skipped", True), ("ours", "timed out", False), ("peer", "error", False)],
)
def test_what_fails_the_check(kind, status, fails):
    assert Step(kind, "", "", [], status=status).fails_the_check == fails


@pytest.mark.parametrize(
    ("expected", "actual", "differs"),
    [
        ([1.0, np.nan, np.inf], [1 + 1e-12, np.nan, np.inf], False),
        ([1.0, np.inf], [1 + 1e-8, np.inf], True),
        ([1.0, 2.0], [1.0, np.nan], True),
        ([0.0], [1e-3], True),
        ([10**12], [10**12 + 1], True),
        (["a < 1"], ["a < 2"], True),
        ([1, 1], [1], True),
    ],
)
def test_only_floats_may_differ_and_only_by_rounding(expected, actual, differs):
    report = agreement.compare({"result": expected}, {"result": actual}, 1e-10)
    assert bool(report["differences"]) == differs


def test_equality_comes_first_and_cpu_peers_last():
    steps = plan(["forest", "tune-10m-host", "regression-tree"], "gpu")
    assert [step.label for step in steps] == [
        "device",
        "regression-tree",
        "tune-10m-host (jaxcart)",
        "forest (jaxcart)",
        "tune-10m-host (xgboost)",
        "forest (scikit-learn)",
    ]


def test_only_a_gpus_times_are_held_to_targets():
    timings = {"jaxcart": gpu_targets.timing([1.0]), "xgboost": gpu_targets.timing([4.5])}
    assert gpu_targets.verdict("tune-10m", timings, "gpu").endswith("4.5x, target 5x MISSED")
    assert gpu_targets.verdict("tune-10m-host", timings, "gpu").endswith("target 4x met")
    assert "target" not in gpu_targets.verdict("tune-10m", timings, "cpu")


# Two launches of a kernel, a copy that overlaps the second, and a line that only repeats them.
GPU_TRACE = """planes {
  name: "/device:GPU:0"
  event_metadata { key: 1 value { id: 1 name: "loop_add_fusion" } }
  event_metadata { key: 2 value { id: 2 name: "MemcpyD2H" } }
  stat_metadata { key: 1 value { id: 1 name: "hlo_module" } }
  stat_metadata { key: 2 value { id: 2 name: "jit_grow" } }
  lines { id: 1 name: "Stream #13(Compute)"
    events { metadata_id: 1 duration_ps: 1000000000 stats { metadata_id: 1 ref_value: 2 } }
    events { metadata_id: 1 offset_ps: 3000000000 duration_ps: 2000000000
             stats { metadata_id: 1 ref_value: 2 } } }
  lines { id: 2 name: "Stream #14(MemcpyD2H)"
    events { metadata_id: 2 offset_ps: 4000000000 duration_ps: 2000000000 } }
  lines { id: 3 name: "XLA Ops" events { metadata_id: 1 duration_ps: 9000000000 } }
}"""


def test_a_gpus_trace_is_summed_over_its_streams():
    from jax.profiler import ProfileData  # Workers start faster without it.

    lines = traces.describe(traces.gpu_spans(ProfileData.from_text_proto(GPU_TRACE)), 10)
    assert lines[0].endswith("device busy 4.0 ms, 2 kernel launches, 1 copies to the host")
    assert lines[2].split() == ["3.00", "2", "jit_grow"]
