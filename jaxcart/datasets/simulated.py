"""Made-up tables."""

import numpy as np
import pandas as pd
from scipy.special import expit

_INTERCEPT = -4.2  # Gives about 3.7% donors.


def make_donors(n_rows: int = 64_000, *, random_state: int | None = 0) -> pd.DataFrame:
    """Simulated people, about 3.7% of whom give to a senator: an example of a rare class.

    No row describes a real person, and the effects are invented. Giving follows a logistic model
    in which sharing the senator's party matters most, then agreement on policy and wealth.

    Parameters
    ----------
    n_rows : int, default=64_000
    random_state : int or None, default=0

    Returns
    -------
    DataFrame
        ``donation`` (categorical: ``"no"``, ``"yes"``), ``same_party`` (boolean), ``agreement``
        (the share of issues on which person and senator agree), ``income`` and ``net_worth``
        (brackets from 1 to 10 and 1 to 7), and ``education`` (1 to 6, with no effect of its own).
    """
    rng = np.random.RandomState(random_state)  # Its stream is the same in every NumPy release.
    affluence = rng.normal(size=n_rows)

    def bracket(count: int, correlation: float) -> np.ndarray:
        latent = correlation * affluence + np.sqrt(1 - correlation**2) * rng.normal(size=n_rows)
        return np.clip(np.round((count + 1) / 2 + latent * count / 4), 1, count).astype(np.int64)

    income, net_worth, education = bracket(10, 0.8), bracket(7, 0.8), bracket(6, 0.4)
    same_party = rng.random_sample(n_rows) < 0.5
    agreement = rng.binomial(20, np.where(same_party, 0.7, 0.35)) / 20
    log_odds = _INTERCEPT + 1.0 * same_party + 1.6 * (agreement - 0.5)
    log_odds += 0.08 * (income - 5.5) + 0.25 * (net_worth - 4)
    gives = rng.random_sample(n_rows) < expit(log_odds)
    return pd.DataFrame(
        {
            "donation": pd.Categorical.from_codes(gives.astype(np.int8), ["no", "yes"]),
            "same_party": same_party,
            "agreement": agreement,
            "income": income,
            "net_worth": net_worth,
            "education": education,
        }
    )
