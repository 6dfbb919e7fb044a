"""R's answers, and the tables that they were computed on.

Cases on the bundled tables and iris are in ``tests/reference``. The others are read from a
``shared`` folder beside the checkout, and skipped where there is none.
"""

import functools
import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parent.parent
COMMITTED = ROOT / "tests" / "reference"
SHARED = ROOT.parent / "shared"


def case_names(kind):
    """All cases of one kind, also those that will be skipped here."""
    return json.loads((COMMITTED / "index.json").read_text())[kind]


@functools.cache
def load_case(kind, name):
    if (path := COMMITTED / kind / f"{name}.json.gz").exists():
        return json.loads(gzip.decompress(path.read_bytes()))
    return json.loads(first_present(SHARED / "reference" / kind / f"{name}.json").read_text())


def first_present(*paths):
    for path in paths:
        if path.exists():
            return path
    pytest.skip(f"{paths[0].name} is not part of the repository")


@dataclass
class Tables:
    X: pd.DataFrame
    y: pd.Series
    weights: np.ndarray | None
    X_test: pd.DataFrame
    y_test: pd.Series


def case_tables(case):
    """The rows that R saw, with factors as categoricals in R's level order."""
    data = case["data"]
    folders = ROOT / "jaxcart" / "datasets", COMMITTED, SHARED / "data"
    columns = [*data["features"], data["target"]]
    dtypes = {
        column["name"]: pd.CategoricalDtype(column["levels"], column["type"] == "ordered")
        for column in columns
        if column["type"] != "numeric"
    }
    table = pd.read_csv(
        first_present(*(folder / data["file"] for folder in folders)),
        dtype=dtypes,
        keep_default_na=False,
        na_values=[""],
    )
    X, y = table[[column["name"] for column in data["features"]]], table[data["target"]["name"]]
    train, test = data["train_rows"], data["test_rows"]
    weights = None if data["weights"] is None else np.array(data["weights"], float)
    return Tables(X.iloc[train], y.iloc[train], weights, X.iloc[test], y.iloc[test])
