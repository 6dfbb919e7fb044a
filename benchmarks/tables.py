"""The jobs' other tables. Each function takes a number of rows and returns X, y and any weights."""

import os
from pathlib import Path

import numpy as np

from benchmarks.workload import make_classification, make_regression

PUBLIC_TARGETS = {"adult": "income", "bank": "y", "diamonds": "price"}


def titanic(rows):
    """Numbers only, read without importing any contender."""
    path = Path(__file__).parent.parent / "jaxcart" / "datasets" / "titanic.csv"
    survived, pclass, sex, age, split = np.loadtxt(
        path, str, delimiter=",", skiprows=1, unpack=True
    )
    X = np.c_[pclass.astype("U1").astype(float), sex == "male", age.astype(float)]
    return X[split == "train"], (survived == "survived")[split == "train"].astype(np.int32)


def ten_classes(rows):
    X, latent = make_regression(rows)
    return X, np.digitize(latent, np.quantile(latent, np.arange(1, 10) / 10)).astype(np.int32)


def weighted(rows):
    return *make_classification(rows), np.random.default_rng(1).lognormal(0, 0.5, rows)


def wide(rows):
    return make_classification(rows, 1000)


def frame(rows):
    """Ten numeric and six text columns. A twentieth of the values of every third one is missing."""
    import pandas as pd

    X, y = make_classification(rows, 16)
    rng, columns = np.random.default_rng(1), {}
    n_levels = {0: 30, 4: 2, 7: 5, 8: 12, 12: 3, 13: 50}
    for i, values in enumerate(X.T.astype(float)):
        if i in n_levels:
            names = rng.permutation([f"level {k}" for k in range(n_levels[i])]).astype(object)
            values = names[np.digitize(values, np.linspace(-2, 2, len(names) + 1)[1:-1])]
        columns[f"x{i}"] = pd.Series(values).mask((rng.random(rows) < 0.05) & (i % 3 == 1))
    return pd.DataFrame(columns), y


def scores(rows):
    """A model's probabilities in place of X."""
    X, y = make_classification(rows, 12)
    return 1 / (1 + np.exp(-X[:, 0].astype(float) - X[:, 7] / 3)), y


def public(rows, name):
    """A CSV file in the folder of ``--tables``, with a header and empty cells where unknown."""
    import pandas as pd

    (path,) = Path(os.environ["BENCHMARK_TABLES"]).glob(f"{name}.csv*")
    table = pd.read_csv(path, nrows=rows).drop(columns="train_test", errors="ignore")
    y = table.pop(PUBLIC_TARGETS[name])
    is_number = y.dtype.kind in "if"
    return table, y.to_numpy(float) if is_number else pd.factorize(y, sort=True)[0]


def text_columns(X):
    return list(X.select_dtypes(exclude="number")) if hasattr(X, "columns") else []


def with_categories(X):
    """What the boosters need of a data frame."""
    return X.astype(dict.fromkeys(text, "category")) if (text := text_columns(X)) else X


def with_codes(X):
    """What scikit-learn's trees need of a data frame, made faster than by its own encoders."""
    if not (text := text_columns(X)):
        return X
    codes = {name: X[name].factorize(sort=True)[0] for name in text}
    return X.assign(**codes).to_numpy(np.float32)


def with_dummies(X):
    """What the peers' linear models need of a data frame: standard columns with no gaps."""
    if not text_columns(X):
        return X
    import pandas as pd

    numbers = X.select_dtypes("number")
    numbers = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    return pd.get_dummies(X.assign(**numbers), drop_first=True, dtype=float).to_numpy()
