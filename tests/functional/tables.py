"""One messy table, as the estimators and as the core take it."""

import numpy as np
import pandas as pd

N_ROWS = 301
N_LEVELS = {2: 5}

_rng = np.random.default_rng(0)
X = np.c_[(8 * _rng.normal(size=(N_ROWS, 2))).round() / 8, _rng.integers(5, size=N_ROWS)]
X[:, 1] += X[:, 0].round()
NUMBERS = 1000 + X[:, 0] * X[:, 1] + X[:, 2] % 3 + _rng.normal(size=N_ROWS)
CLASSES = np.digitize(NUMBERS, [1001, 1002.5])
WEIGHT = _rng.uniform(0.5, 2, N_ROWS) * (_rng.random(N_ROWS) > 0.1)
COMPLETE = X.copy()
X[_rng.random(X.shape) < 0.1] = np.nan
X[7] = np.nan

TABLE = pd.DataFrame(X[:, :2], columns=["a", "b"])
TABLE["g"] = pd.Categorical.from_codes(np.nan_to_num(X[:, 2], nan=-1).astype(int), list("pqrst"))

BOOTSTRAPS = _rng.multinomial(N_ROWS, np.full(N_ROWS, 1 / N_ROWS), 100)
