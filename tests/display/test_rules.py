"""Printed and exported rules, read back as a person would, send rows where the model does."""

import re

import numpy as np
import pandas as pd
import pytest

from jaxcart.display.tree_text import shorten


def value_of(text, column):
    readers = {"M": pd.Timestamp, "m": pd.Timedelta}
    return readers.get(column.dtype.kind, float)(text)


def holds(condition, table):
    if match := re.fullmatch(r"(\w+) (?:in \{(.*)\}|= (.*))", condition):
        return table[match[1]].astype(str).isin((match[2] or match[3]).split(", "))
    low, name, sign, bound = re.fullmatch(r"(?:(.*) <= )?(\w+) (<|>=) (.*)", condition).groups()
    column = table[name]
    result = (column < value_of(bound, column)) == (sign == "<")
    return result if low is None else result & (column >= value_of(low, column))


def test_each_rule_selects_the_rows_of_its_leaf(bushy, table):
    rules, leaves, predicted = bushy.rules(), bushy.apply(table), bushy.predict(table)
    assert set(table) <= set(re.findall(r"\w+", " ".join(rules["rule"])))
    assert rules["rule"].str.contains("inf").any()
    for leaf, rule, prediction in rules[["rule", "prediction"]].itertuples():
        selected = np.all([holds(part, table) for part in rule.split(" and ")], axis=0)
        np.testing.assert_array_equal(selected, leaves == leaf, rule)
        np.testing.assert_array_equal(predicted[selected], prediction)


def test_the_printout_leads_to_the_predictions(bushy, table):
    reached, found = {0: np.ones(len(table), bool)}, np.full(len(table), np.nan)
    for line in bushy.to_text().splitlines()[3:]:
        number, condition, rows, value = re.match(
            r" *(\d+)\) (.*)  (\d+)  \S+  (\S+)", line
        ).groups()
        here = reached[int(number) // 2] & (condition == "root" or holds(condition, table))
        reached[int(number)], found[here] = here, float(value)
        assert here.sum() == int(rows)
    np.testing.assert_allclose(found, bushy.predict(table), rtol=1e-5)


def test_the_dot_graph_leads_to_the_leaves(bushy, table):
    dot, at = bushy.to_dot(), np.zeros(len(table), int)
    questions = dict(re.findall(r'(\d+) \[label="[^"]*?\\n\\n([^"]*)"', dot))
    for parent, child, answer in re.findall(r'(\d+) -> (\d+) \[label=" (\w+)"', dot):
        agrees = holds(questions[parent].replace("\\n", " "), table) == (answer == "yes")
        at[(at == int(parent)) & agrees] = int(child)
    np.testing.assert_array_equal(at, bushy.apply(table))


def test_dot_escapes_names(marked_up_tree):
    dot = marked_up_tree.to_dot()
    assert r"$\\x$ \"<i>\" in {" in dot
    assert r'label="_yes\\\n' in dot
    assert '"' not in re.sub(r'"(?:[^"\\]|\\.)*"', "", dot)


def test_dot_stops_at_the_depth_limit(bushy):
    dot = bushy.to_dot(1)
    assert dot.count("->") == 2
    hidden = [int(count) for count in re.findall(r"(\d+) leaves", dot)]
    assert sum(hidden) + 2 - len(hidden) == bushy.get_n_leaves()


def test_the_summary_keeps_markup_as_text(marked_up_tree):
    page = marked_up_tree.summary()._repr_html_()
    assert "&lt;i&gt;" in page
    assert "<i>" not in page


@pytest.mark.parametrize(
    ("threshold", "short"),
    [(17.650000000000002, 17.65), (0.15000000000000002, 0.15), (1e15 + 0.5, 1e15 + 0.5)],
)
def test_thresholds_lose_only_rounding_noise(threshold, short):
    assert shorten(threshold) == short


def test_no_float32_changes_side_at_a_short_threshold():
    rng = np.random.default_rng(0)
    lows = (rng.normal(size=2000) * 10.0 ** rng.integers(-9, 4, 2000)).astype(np.float32)
    for low, steps in zip(lows, rng.choice([1, 2, 3, 1001], len(lows)), strict=True):
        threshold = float(low) / 2 + float(low + np.float32(steps) * abs(np.spacing(low))) / 2
        short, nearest = shorten(threshold), np.float32(threshold)
        near = np.array([np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)])
        np.testing.assert_array_equal(near.astype(float) < short, near.astype(float) < threshold)
        if short != threshold:
            assert short == float(f"{short:.9g}")
            np.testing.assert_array_equal(near < np.float32(short), near.astype(float) < threshold)
