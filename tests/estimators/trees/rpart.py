"""Fit a reference case, and compare the tree with rpart's node by node."""

import warnings

import numpy as np
import pandas as pd
import pytest

from jaxcart import CARTClassifier, CARTRegressor
from jaxcart.core.trees.rules import LEFT, RIGHT


def close(expected):
    return pytest.approx(expected, rel=1e-8, abs=1e-10)


def estimator_for(params, **options):
    options |= {
        "cp": params["cp"],
        "min_samples_split": params["minsplit"],
        "min_samples_leaf": params["minbucket"],
        "max_depth": params["maxdepth"],
        "max_competitors": params["maxcompete"],
        "max_surrogates": params["maxsurrogate"],
        "use_surrogate": params["usesurrogate"],
        "surrogate_style": params["surrogatestyle"],
    }
    if params["method"] == "anova":
        return CARTRegressor(**options)
    criterion = {"gini": "gini", "information": "entropy"}[params["split"]]
    return CARTClassifier(
        criterion=criterion, priors=params["prior"], loss_matrix=params["loss"], **options
    )


def fit(model, X, y, weights):
    """Classes go in as codes, because rpart breaks ties in level order and `classes_` is sorted."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "With use_surrogate")
        return model.fit(X, y.cat.codes if isinstance(y.dtype, pd.CategoricalDtype) else y, weights)


def node_numbers(model):
    """rpart's number for each of our nodes."""
    numbers = {visit.node: visit.number for visit in model._view().walk()}
    return np.array([numbers[node] for node in range(len(numbers))])


def describe_rule(model, rules, index):
    """A rule in the form of the reference files."""
    view = model._view()
    left, right = (view.condition(rules, index, side) for side in (LEFT, RIGHT))
    rule = {"variable": left.column.name}
    if left.levels is None:
        below = left.high is not None
        return rule | {"threshold": rules.threshold[index], "left_if": "<" if below else ">="}
    labels = left.column.levels
    return rule | {
        "left_levels": [labels[level] for level in left.levels],
        "right_levels": [labels[level] for level in right.levels],
    }


def same_rule(ours, theirs):
    return all(
        theirs.get(key) == (close(value) if key == "threshold" else value)
        for key, value in ours.items()
    )


def compare_nodes(model, expected_nodes):
    """Assert that the trees agree. Return the nodes where rpart chose another, equally good split;
    the subtrees there are not comparable."""
    tree, expected, ties = model.tree_, {node["id"]: node for node in expected_nodes}, []
    for visit in model._view().walk():
        if any(visit.number >> shift in ties for shift in range(1, len(visit.path) + 1)):
            continue
        node, theirs, where = visit.node, expected[visit.number], f"node {visit.number}"
        assert tree.nodes.rows[node] == theirs["n"], where
        assert tree.nodes.weight[node].sum() == close(theirs["weight"]), where
        assert tree.nodes.risk[node] == close(theirs["risk"]), where
        assert list(tree.nodes.value[node]) == close(
            theirs.get("class_probs", [theirs["prediction"]])
        ), where
        split = tree.nodes.split[node]
        assert (split < 0) == theirs["leaf"], where
        if split >= 0 and not compare_split(model, split, theirs, where):
            ties.append(visit.number)
    return ties


def compare_split(model, split, theirs, where):
    splits, scale = model.tree_.splits, 1 if "class_probs" in theirs else theirs["risk"]
    assert splits.primary.score[split] / scale == close(theirs["split"]["improve"]), where
    gains = splits.competitors.score[split]
    improves = [rule["improve"] for rule in theirs["competitors"]]
    assert list(gains[gains > 0] / scale) == close(improves), where
    if not same_rule(describe_rule(model, splits.primary, (split,)), theirs["split"]):
        return False

    agreements = splits.surrogates.score[split]
    assert list(agreements[agreements > 0]) == close([s["agree"] for s in theirs["surrogates"]]), (
        where
    )
    for rank, surrogate in enumerate(theirs["surrogates"]):
        ours = describe_rule(model, splits.surrogates, (split, rank))
        assert same_rule(ours, surrogate), f"{where}: {ours} is not {surrogate}"
        assert splits.surrogates.adjusted[split, rank] == close(surrogate["adj"]), where
    return True
