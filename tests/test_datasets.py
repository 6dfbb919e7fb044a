import pandas as pd
import pytest

from jaxcart.datasets import load_penguins, load_titanic, make_donors


@pytest.mark.parametrize(
    ("load", "options", "sizes"),
    [
        (load_titanic, {}, [792, 254, 1046]),
        (load_titanic, {"complete": False}, [986, 323, 1309]),
        (load_penguins, {}, [263, 81, 344]),
    ],
)
def test_splits(load, options, sizes):
    parts = [load(split, **options) for split in ("train", "test", "all")]
    assert [len(part) for part in parts] == sizes
    assert all(part.dtypes.equals(parts[0].dtypes) for part in parts)
    with pytest.raises(ValueError, match="'valid'"):
        load("valid")


def test_columns_levels_and_missing_values():
    titanic = load_titanic()
    assert list(titanic) == ["survived", "pclass", "sex", "age"]
    assert list(titanic["survived"].cat.categories) == ["died", "survived"]
    assert titanic.notna().all(axis=None)
    assert load_titanic(complete=False)["age"].isna().sum() == 263
    assert load_penguins()["sex"].isna().sum() == 11


def test_donors_are_rare_and_repeatable():
    donors = make_donors()
    assert len(donors) == 64_000
    assert (donors["donation"] == "yes").mean() == pytest.approx(0.037, abs=0.001)
    pd.testing.assert_frame_equal(donors, make_donors())
    assert not make_donors(100).equals(make_donors(100, random_state=1))
