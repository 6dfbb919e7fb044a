import numpy as np
import pandas as pd
import pytest


def messy_table(seed, n_rows=150, missing=False):
    """Features of several kinds, with a text label, three classes and a number that follow them."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "count": rng.integers(6, size=n_rows).astype(float),
            "kind": pd.Categorical(rng.choice(list("abcd"), n_rows)),
        }
    )
    signal = (X["size"] + 0.4 * X["count"] + (X["kind"] == "b")).to_numpy()
    signal = signal + rng.normal(scale=0.8, size=n_rows)
    if missing:
        X = X.mask(rng.random(X.shape) < 0.1)
    targets = {
        "two": np.where(signal > 1.6, "yes", "no"),
        "three": np.digitize(signal, [0.6, 1.8]),
        "number": signal,
    }
    return X, targets


@pytest.fixture
def table():
    return messy_table(0)


@pytest.fixture
def numbers(table):
    """The same rows for estimators that take only numbers."""
    X, targets = table
    return X[["size", "count"]], targets
