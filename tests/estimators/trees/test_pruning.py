import numpy as np
import pytest

from jaxcart import CARTClassifier, CARTRegressor, datasets


@pytest.fixture(scope="module")
def titanic():
    return datasets.load_titanic("train")


def tree(table, **options):
    return CARTClassifier(formula="survived ~ .", **options).fit(table)


@pytest.mark.parametrize("pruning", ["rpart", "exact", "impurity"])
def test_pruning_equals_refitting_at_every_cp_of_the_table(titanic, pruning):
    full = tree(titanic, cp=None, pruning=pruning)
    for cp, n_splits in full.cp_table_[["cp", "n_splits"]].to_numpy():
        pruned = full.prune(cp)
        refit = tree(titanic, cp=pruned.cp, pruning=pruning)
        assert pruned.get_n_leaves() == n_splits + 1
        assert pruned.to_text() == refit.to_text()
        np.testing.assert_allclose(pruned.cp_table_, refit.cp_table_)
        np.testing.assert_allclose(pruned.feature_importances_, refit.feature_importances_)
    assert full.cp is None


def test_rparts_sequence_is_not_the_optimal_one():
    X, y = np.arange(1.0, 6)[:, None], [1, 0, 3, 1, 0]
    fits = [
        CARTRegressor(cp=0, min_samples_split=2, pruning=p).fit(X, y) for p in ("rpart", "exact")
    ]
    assert [round(model.cp_table_["cp"][0], 4) for model in fits] == [0.2917, 0.3056]
    assert [model.prune(0.3).get_n_leaves() for model in fits] == [1, 4]


def test_min_and_one_se_read_the_cross_validated_errors(titanic):
    model = tree(titanic, cp=0, xval=10)
    table = model.cp_table_
    best = table.loc[table["xerror"].idxmin()]
    within = table[table["xerror"] <= best["xerror"] + best["xstd"]]
    assert model.prune("min").get_n_leaves() == best["n_splits"] + 1
    assert model.prune("one_se").cp_table_.equals(table[: within.index[0] + 1])


def test_pruning_says_what_it_lacks(titanic):
    model = tree(titanic)
    with pytest.raises(ValueError, match="xval=10"):
        model.prune("min")
    with pytest.raises(ValueError, match=r"Fit with cp=0\.001"):
        model.prune(0.001)


def test_class_weights_equal_row_weights(titanic):
    by_row = CARTClassifier(formula="survived ~ .", xval=np.arange(len(titanic)) % 5)
    by_class = tree(titanic, class_weight={"survived": 3}, xval=by_row.xval)
    by_row.fit(titanic, sample_weight=np.where(titanic["survived"] == "survived", 3, 1))
    assert by_class.to_text() == by_row.to_text()
    np.testing.assert_allclose(by_class.cp_table_, by_row.cp_table_)
    np.testing.assert_allclose(by_class.feature_importances_, by_row.feature_importances_)


def test_a_tree_that_predicts_one_class_names_the_remedies(titanic):
    assert 'class_weight="balanced"' in tree(titanic, cp=0.9).to_text()
    assert "class_weight" not in tree(titanic).to_text()
