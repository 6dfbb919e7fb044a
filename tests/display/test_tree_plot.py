import numpy as np
import pytest

from jaxcart import CARTClassifier
from tests.cases import case_tables, load_case

pytestmark = pytest.mark.usefixtures("pyplot")


def boxes(ax):
    return [patch for patch in ax.patches if patch.get_gid()]


def texts(ax):
    return [text.get_text() for text in ax.texts]


def assert_tidy(ax):
    """As drawn: boxes and the text outside them never overlap, and all is on the figure."""
    ax.figure.canvas.draw()
    frames, words = (
        np.array([artist.get_window_extent().extents for artist in artists])
        for artists in (boxes(ax), ax.texts)
    )
    inside = ((words[:, None, :2] >= frames[:, :2]) & (words[:, None, 2:] <= frames[:, 2:])).all(2)
    assert (inside.sum(0) >= 2).all()
    centres = (words[:, :2] + words[:, 2:]) / 2
    # The extent of a line of text includes some leading, which the next line may share.
    words[:, 1::2] = centres[:, 1:] + 0.7 * (words[:, 1::2] - centres[:, 1:])
    items = np.vstack([frames, words[~inside.any(1)]])
    meets = ((items[:, None, :2] < items[:, 2:]) & (items[:, None, 2:] > items[:, :2])).all(2)
    assert meets.sum() == len(items)
    assert (items[:, :2] >= 0).all()
    assert (items[:, 2:] <= ax.figure.bbox.size).all()


def test_no_two_boxes_overlap_in_a_big_tree(bushy):
    ax = bushy.plot(max_depth=None)
    assert bushy.get_n_leaves() > 150
    assert len(boxes(ax)) == 2 * bushy.get_n_leaves() - 1
    assert_tidy(ax)


@pytest.mark.parametrize("name", ["titanic_default", "soybean_default", "stevens_default"])
def test_no_two_boxes_overlap_on_real_tables(name):
    tables = case_tables(load_case("tree", name))
    model = CARTClassifier().fit(tables.X, tables.y)
    ax = model.plot()
    assert len(boxes(ax)) == 2 * model.get_n_leaves() - 1
    assert_tidy(ax)


def test_a_tree_scales_to_the_axes_it_is_given(bushy, pyplot):
    _, (ax, _) = pyplot.subplots(1, 2, figsize=(9, 3), dpi=200)
    assert bushy.plot(ax, max_depth=3) is ax
    assert_tidy(ax)


def test_a_big_tree_is_cut_and_says_so(bushy):
    ax = bushy.plot()
    assert len(boxes(ax)) < 2 * 24
    assert texts(ax)[-1].endswith(f"the tree has {bushy.get_n_leaves()} leaves")
    assert_tidy(ax)


def test_a_root_alone(marked_up_tree):
    ax = marked_up_tree.prune(1.0).plot()
    assert texts(ax)[:2] == ["$\\no$", "0.50 · 100%"]
    assert_tidy(ax)


def test_yes_leads_to_the_rows_that_meet_the_condition(marked_up_tree):
    ax = marked_up_tree.plot()
    assert_tidy(ax)  # Drawing fails if a name is read as mathematics.
    x = {text.get_text(): text.get_position()[0] for text in ax.texts}
    question = next(text for text in x if text.startswith('$\\x$ "<i>"'))
    answer = "$\\no$" if "<b>" in question else "_yes\\"
    assert x[answer] < 0
    assert x["yes"] < 0 < x["no"]


def test_colour_follows_the_value(bushy):
    shown = boxes(bushy.plot(max_depth=3))
    means = [bushy.tree_.nodes.value[int(box.get_gid().split("-")[1]), 0] for box in shown]
    lightness = np.array([sum(box.get_facecolor()) for box in shown])[np.argsort(means)]
    assert (np.diff(lightness) <= 0).all()
    assert lightness[0] > lightness[-1] + 0.5


def test_long_lists_and_numbers_are_shortened(bushy):
    dot = bushy.to_dot(max_levels=2)
    assert "more}" in dot
    assert "more}" not in bushy.to_dot()
    rounded = [text for text in texts(bushy.plot(digits=2, max_depth=8)) if "double" in text]
    numbers = [float(text.split()[-1]) for text in rounded]
    assert numbers
    assert numbers == [float(f"{number:.2g}") for number in numbers]


def test_too_many_leaves_are_refused(bushy, monkeypatch):
    monkeypatch.setattr("jaxcart.display.plots.tree._MOST_ENDS", 4)
    with pytest.raises(ValueError, match=r"at most 4 leaves.*max_depth=2"):
        bushy.plot(max_depth=None)


@pytest.mark.parametrize("options", [{"max_depth": -1}, {"max_levels": 1}, {"digits": 0}])
def test_bad_options_are_named(bushy, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        bushy.plot(**options)
