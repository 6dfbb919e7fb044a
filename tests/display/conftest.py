import numpy as np
import pandas as pd
import pytest

from jaxcart import CARTClassifier, CARTRegressor

N_ROWS = 400


@pytest.fixture
def pyplot():
    """matplotlib without a screen, where showing a figure is an error."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pyplot, "show", lambda: pytest.fail("A plot called show."))
        yield pyplot
    pyplot.close("all")


def make_table(seed):
    """A column of every kind."""
    rng = np.random.default_rng(seed)
    seconds = pd.to_timedelta(rng.integers(10**7, size=N_ROWS), unit="s")
    sizes = ["tiny", "small", "medium", "large", "huge", "vast"]
    return pd.DataFrame(
        {
            "double": rng.normal(size=N_ROWS),
            "single": rng.normal(size=N_ROWS).astype(np.float32),
            "tenths": rng.integers(170, 180, N_ROWS) / 10,
            "serial": 1_700_000_000_000_000 + rng.integers(9, size=N_ROWS),
            "extreme": rng.choice([-np.inf, 0.0, 1.0, np.inf], N_ROWS),
            "flag": rng.random(N_ROWS) < 0.5,
            "date": pd.Timestamp("2020-01-01") + seconds,
            "wait": pd.to_timedelta(rng.integers(10**6, size=N_ROWS), unit="s"),
            "size": pd.Categorical(rng.choice(sizes, N_ROWS), sizes, ordered=True),
            "town": rng.choice([f"town{number}" for number in range(12)], N_ROWS),
        }
    )


@pytest.fixture(scope="package")
def table():
    return make_table(0)


@pytest.fixture(scope="package")
def bushy(table):
    """A regression tree of about 200 leaves, which splits on every column."""
    y = np.random.default_rng(1).normal(size=N_ROWS)
    return CARTRegressor(cp=0, min_samples_split=4, min_samples_leaf=1, xval=3).fit(table, y)


@pytest.fixture(scope="package")
def marked_up():
    """Names that HTML, DOT or matplotlib could take for markup."""
    levels = np.resize(['"q"', "$\\bad$", "<b>", "a\\nb&amp;"], N_ROWS)
    X = pd.DataFrame({'$\\x$ "<i>"': levels})
    return X, np.where(np.isin(levels, ['"q"', "<b>"]), "$\\no$", "_yes\\")


@pytest.fixture(scope="package")
def marked_up_tree(marked_up):
    return CARTClassifier().fit(*marked_up)
