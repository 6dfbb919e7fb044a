import contextlib
import importlib.util
import os

import jax
import pytest
from jaxtyping import install_import_hook

# Workers and subprocesses share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

pytest.register_assert_rewrite("tests.estimators.trees.rpart")
if importlib.util.find_spec("beartype"):  # Checks the shapes in the core's annotations.
    install_import_hook("jaxcart.core", "beartype.beartype")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """``with compilations() as seen`` collects one entry for each program that XLA compiles."""

    @contextlib.contextmanager
    def watch():
        seen = []

        def listener(event, seconds, **details):
            if event.endswith("backend_compile_duration"):
                seen.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listener)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listener)

    return watch
