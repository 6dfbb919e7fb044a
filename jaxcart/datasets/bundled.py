"""The tables that come with the package."""

from importlib.resources import files
from typing import Literal, TypeAlias

import pandas as pd

Split: TypeAlias = Literal["train", "test", "all"]

_PASSENGER_LEVELS = {
    "survived": ["died", "survived"],
    "pclass": ["1st", "2nd", "3rd"],
    "sex": ["female", "male"],
}
_PENGUIN_LEVELS = {
    "species": ["Adelie", "Chinstrap", "Gentoo"],
    "island": ["Biscoe", "Dream", "Torgersen"],
    "sex": ["female", "male"],
}


def load_titanic(split: Split = "all", *, complete: bool = True) -> pd.DataFrame:
    """Passengers of the Titanic, and whether they survived.

    From the Department of Biostatistics of Vanderbilt University (https://hbiostat.org/data).
    Compiled by Thomas Cason and Frank Harrell, and packaged by Stephen Milborrow as ``ptitanic``
    in the R package rpart.plot (GPL-3).

    Parameters
    ----------
    split : {"all", "train", "test"}, default="all"
        A fixed random split, with about a quarter of the rows in ``"test"``.
    complete : bool, default=True
        True gives the 1,046 passengers of known age (792 / 254). False gives all 1,309, with a
        split of their own (986 / 323) and the further columns ``sibsp`` (siblings and spouses
        aboard) and ``parch`` (parents and children aboard).

    Returns
    -------
    DataFrame
        ``survived``, ``pclass`` and ``sex`` as categoricals, and ``age``.
    """
    columns = ["survived", "pclass", "sex", "age"]
    if complete:
        return _load("titanic.csv", _PASSENGER_LEVELS, split)[columns]
    return _load("titanic_full.csv", _PASSENGER_LEVELS, split)[[*columns, "sibsp", "parch"]]


def load_penguins(split: Split = "all") -> pd.DataFrame:
    """Measurements of 344 penguins of three species, with a few missing values.

    Collected at Palmer Station LTER and published by Gorman, Williams and Fraser (2014) under CC0.
    This is the copy in R's datasets package (GPL-2 or GPL-3).

    Parameters
    ----------
    split : {"all", "train", "test"}, default="all"
        A fixed random split of 263 and 81 rows.

    Returns
    -------
    DataFrame
        ``species``, ``island`` and ``sex`` as categoricals; ``bill_len``, ``bill_dep`` and
        ``flipper_len`` in millimetres; ``body_mass`` in grams; and ``year``.
    """
    return _load("penguins.csv", _PENGUIN_LEVELS, split)


def _load(name: str, levels: dict[str, list[str]], split: str) -> pd.DataFrame:
    if split not in ("train", "test", "all"):
        raise ValueError(f"split must be one of 'train', 'test', 'all', but got {split!r}.")
    dtypes = {column: pd.CategoricalDtype(values) for column, values in levels.items()}
    with files("jaxcart.datasets").joinpath(name).open("rb") as file:
        table = pd.read_csv(file, dtype=dtypes)
    part = table.pop("train_test")
    return table if split == "all" else table[part == split].reset_index(drop=True)
