import numpy as np
import pandas as pd
import pytest

from jaxcart.display.tables import Title, as_html, as_text, format_numbers


def test_columns_align_around_wide_characters_and_control_codes():
    table = pd.DataFrame({"漢字": [0.5, np.nan], "n": [3, 10]}, index=["猫", "d\ng"])
    assert as_text([Title("Pets"), table, "The end."]).split("\n") == [
        "Pets",
        "        漢字   n",
        "猫    0.5000   3",
        "d\\ng      NA  10",
        "",
        "The end.",
    ]


def test_a_wide_table_continues_below_its_index():
    table = pd.DataFrame({f"column_number_{i}": [i] for i in range(9)}, index=["row"])
    lines = as_text([table]).split("\n")
    assert max(map(len, lines)) <= 100
    assert " ".join(line[3:] for line in lines if line.startswith("row")).split() == list(
        "012345678"
    )


def test_text_stays_text_in_html():
    table = pd.DataFrame({"<b>": ["<b>"]}, index=["<b>"]).rename_axis(index="<b>", columns="<b>")
    page = as_html([Title("<b>"), "<b>", table])
    assert "<b>" not in page
    assert page.count("&lt;b&gt;") == 7


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 0.25, -0.0], ["1.0000", "0.2500", "0.0000"]),
        ([306.61878, 12.0], ["306.6", "12.0"]),
        ([0.5, 1.234e-7, np.inf], ["0.5000", "1.2e-07", "inf"]),
        ([1200, 3], ["1200", "3"]),
        ([1.23456e-9], ["1.235e-09"]),
    ],
)
def test_numbers_share_their_decimals_and_never_round_to_zero(values, expected):
    assert format_numbers(values) == expected
