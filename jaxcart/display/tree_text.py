"""A fitted tree in words: the printout, the rules and the summary."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context

import numpy as np
import pandas as pd

from jaxcart.core.trees.levels import sides_of_rule
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules
from jaxcart.core.trees.tree import LEAF, Trees, importances
from jaxcart.data import Column
from jaxcart.display.advice import ONE_CLASS_ADVICE
from jaxcart.display.tables import Block, Report, Title, printable

_MIDPOINT_BITS = 28  # Enough for the midpoint of two float32 values of similar size.


@dataclass(frozen=True)
class Condition:
    """What one feature must be: within ``[low, high)``, or one of some levels."""

    column: Column
    low: float | None = None
    high: float | None = None
    levels: tuple[int, ...] | None = None
    takes_missing: bool = False
    saw_missing: bool = False  # If not, that only follows the majority, and goes unsaid.

    def __and__(self, other: "Condition") -> "Condition":
        both = replace(
            self,
            takes_missing=self.takes_missing and other.takes_missing,
            saw_missing=self.saw_missing or other.saw_missing,
        )
        if self.levels is not None and other.levels is not None:
            return replace(both, levels=tuple(sorted({*self.levels} & {*other.levels})))
        lows = [bound for bound in (self.low, other.low) if bound is not None]
        highs = [bound for bound in (self.high, other.high) if bound is not None]
        return replace(both, low=max(lows, default=None), high=min(highs, default=None))

    @property
    def has_two_parts(self) -> bool:
        return self.takes_missing and self.saw_missing and not self._takes_no_value

    @property
    def _takes_no_value(self) -> bool:
        return self.levels == () or self.high == -math.inf

    def text(self, max_levels: int | None = None, digits: int | None = None) -> str:
        """Long lists are cut to `max_levels` entries, and thresholds are rounded to `digits`."""
        if self._takes_no_value:
            return f"{self.column.name} is missing"
        if self.low == -math.inf and self.high is None:
            return f"{self.column.name} is not missing"
        known = replace(self, low=None) if self.low == -math.inf else self
        return known._of_values(max_levels, digits) + " or missing" * self.has_two_parts

    def _of_values(self, max_levels: int | None, digits: int | None) -> str:
        name = self.column.name
        if self.levels is not None:
            texts = (str(self.column.levels[level]) for level in self.levels)
            labels = [repr(text) if not text.strip() or "," in text else text for text in texts]
            if len(labels) == 1:
                return f"{name} = {labels[0]}"
            if max_levels is not None and len(labels) > max_levels:
                if self.column.kind == "ordered":  # A run of levels, which its ends describe.
                    labels[1:-1] = ["…"]
                else:  # Spaces at which no line breaks.
                    labels[max_levels - 1 :] = [f"and\xa0{len(labels) - max_levels + 1}\xa0more"]
            return f"{name} in {{{', '.join(labels)}}}"
        if self.column.kind == "boolean":
            return f"{name} = {self.low is not None}"
        if self.high is None:
            return f"{name} >= {self._bound(self.low or 0, digits)}"
        lower = "" if self.low is None else f"{self._bound(self.low, digits)} <= "
        return f"{lower}{name} < {self._bound(self.high, digits)}"

    def _bound(self, threshold: float, digits: int | None) -> str:
        if self.column.kind == "numeric" and math.isfinite(threshold):
            threshold = shorten(threshold) if digits is None else _rounded(threshold, digits)
        return self.column.format(threshold)


def shorten(threshold: float) -> float:
    """A threshold without the digits that only stem from halving two binary numbers."""
    if _rounded(threshold, 12) == threshold or (2 * threshold).is_integer():
        return threshold
    between_singles = (math.frexp(threshold)[0] * 2**_MIDPOINT_BITS).is_integer()
    if between_singles and abs(threshold) >= float(np.finfo(np.float32).tiny):
        above = np.float32(threshold)
        if float(above) < threshold:
            above = np.nextafter(above, np.float32(np.inf))
        # No float32 changes side, whether the reader compares in single or double precision.
        for digits in range(1, 10):
            short = float(Context(digits, ROUND_FLOOR).create_decimal(float(above)))
            if np.float32(short) == above:
                return short
    return _rounded(threshold, 15)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


@dataclass(frozen=True)
class Visit:
    node: int
    number: int  # As in rpart: the root is 1, and the children of k are 2k and 2k + 1.
    path: tuple[Condition, ...]

    @property
    def heading(self) -> str:
        return self.path[-1].text() if self.path else "root"


@dataclass(frozen=True)
class TreeView:
    """One tree on the host, with the names of its columns and classes."""

    tree: Trees
    columns: Sequence[Column]
    classes: np.ndarray | None

    def condition(self, rules: Rules, index: tuple[int, ...], side: int) -> Condition:
        """What sends a row to `side` under one of the rules."""
        known, tree = self._on_values(rules, index, side), self.tree
        if rules is tree.splits.surrogates:
            return known
        learnt = int(rules.adjusted[index])
        takes_missing = bool((learnt or tree.splits.majority[index[0]]) == side)
        return replace(known, takes_missing=takes_missing, saw_missing=learnt != NO_SIDE)

    def _on_values(self, rules: Rules, index: tuple[int, ...], side: int) -> Condition:
        column, below = self.columns[int(rules.feature[index])], rules.below[index]
        if below == NO_SIDE:
            sides = sides_of_rule(rules.levels[index], self.tree.spilled, len(column.levels))
            return Condition(column, levels=tuple(np.flatnonzero(sides == side).tolist()))
        threshold = float(rules.threshold[index])
        if column.kind == "ordered":
            taken = (np.arange(len(column.levels)) < threshold) == (below == side)
            return Condition(column, levels=tuple(np.flatnonzero(taken).tolist()))
        if below == side:
            return Condition(column, high=threshold)
        return Condition(column, low=threshold)

    def walk(self, max_depth: int | None = None) -> Iterator[Visit]:
        """The nodes depth first, left before right."""
        stack = [Visit(0, 1, ())]
        while stack:
            visit = stack.pop()
            yield visit
            split = int(self.tree.nodes.split[visit.node])
            if split != LEAF and len(visit.path) != max_depth:
                for side in (RIGHT, LEFT):
                    path = *visit.path, self.condition(self.tree.splits.primary, (split,), side)
                    offset = side - LEFT
                    stack.append(Visit(1 + 2 * split + offset, 2 * visit.number + offset, path))

    def is_leaf(self, node: int) -> bool:
        return bool(self.tree.nodes.split[node] == LEAF)

    def prediction(self, node: int, digits: int = 6) -> str:
        nodes = self.tree.nodes
        if self.classes is not None:
            return str(self.classes[nodes.label[node]])
        # Enough digits to tell the leaves apart, also far from 0.
        spread = math.sqrt(nodes.risk[0] / nodes.weight[0, 0])
        offset = abs(nodes.value[0, 0]) / spread if spread else 1
        digits = min(17, digits + int(math.log10(max(offset, 1))))
        return str(_rounded(float(nodes.value[node, 0]), digits)).removesuffix(".0")

    def one_class_remark(self) -> list[str]:
        nodes = self.tree.nodes
        n_classes = 0 if self.classes is None else len(self.classes)
        if n_classes < 2 or np.ptp(nodes.label[nodes.split == LEAF]):
            return []
        label = self.prediction(len(nodes.split) - 1)
        return [f"This tree predicts one class, {label}, for every row. {ONE_CLASS_ADVICE}"]

    def to_text(self, max_depth: int | None = None) -> str:
        nodes, legend = self.tree.nodes, "node), split, rows, risk, prediction"
        if self.classes is not None:
            legend += f" (probabilities of {', '.join(map(str, self.classes))})"
        lines = [legend, "* marks a leaf", ""]
        for visit in self.walk(max_depth):
            node, depth = visit.node, len(visit.path)
            line = f"{'  ' * depth}{visit.number}) {visit.heading}  {nodes.rows[node]}"
            line += f"  {nodes.risk[node]:.6g}  {self.prediction(node)}"
            if self.classes is not None:
                line += f" ({' '.join(f'{share:.3f}' for share in nodes.value[node])})"
            mark = " *" if self.is_leaf(node) else " ..." if depth == max_depth else ""
            lines.append(line + mark)
        lines += [line for remark in self.one_class_remark() for line in ("", remark)]
        return "\n".join(map(printable, lines))

    def rules(self) -> pd.DataFrame:
        nodes = self.tree.nodes
        leaves = [visit for visit in self.walk() if self.is_leaf(visit.node)]
        index = pd.Index([leaf.node for leaf in leaves], name="leaf")
        table = pd.DataFrame({"rule": [_rule(leaf.path) for leaf in leaves]}, index)
        if self.classes is None:
            table["prediction"] = nodes.value[index, 0]
        else:
            table["prediction"] = self.classes[nodes.label[index]]
            table["probability"] = nodes.value[index, nodes.label[index]]
        coverage = nodes.weight[index].sum(1) / nodes.weight[0].sum()
        return table.assign(rows=nodes.rows[index], coverage=coverage)


def _rule(path: Sequence[Condition]) -> str:
    by_name: dict[str, Condition] = {}
    for condition in path:
        name = condition.column.name
        by_name[name] = by_name[name] & condition if name in by_name else condition
    parts = by_name.values()
    texts = (f"({c.text()})" if c.has_two_parts and len(parts) > 1 else c.text() for c in parts)
    return " and ".join(texts) or "always"


class TreeSummary(Report):
    """A tree in full.

    Attributes
    ----------
    cp_table : DataFrame
    importance : Series
        By feature, largest first, on rpart's scale.
    nodes : DataFrame
        By rpart's node number: ``rows``, ``weight``, ``risk``, ``prediction`` and ``complexity``.
    splits : DataFrame
        Each node's primary split, competitors and surrogates: ``node``, ``role``, ``feature``, the
        condition that goes ``left``, ``improve``, ``agree``, ``adj`` and the ``missing`` rows.
    """

    def __init__(self, view: TreeView, cp_table: pd.DataFrame, complexity: np.ndarray) -> None:
        self._view, self.cp_table = view, cp_table
        tree, names = view.tree, [column.name for column in view.columns]
        credit = pd.Series(importances(tree, len(names))[0], names, name="importance")
        self.importance = credit[credit > 0].sort_values(ascending=False, kind="stable")

        self._visits = list(view.walk())
        nodes, order = tree.nodes, [visit.node for visit in self._visits]
        predictions = (
            nodes.value[order, 0] if view.classes is None else view.classes[nodes.label[order]]
        )
        self.nodes = pd.DataFrame(
            {
                "rows": nodes.rows[order],
                "weight": nodes.weight[order].sum(1),
                "risk": nodes.risk[order],
                "prediction": predictions,
                "complexity": np.append(complexity, np.nan)[nodes.split[order]],
            },
            pd.Index([visit.number for visit in self._visits], name="node"),
        )
        columns = ["node", "role", "feature", "left", "improve", "agree", "adj", "missing"]
        rules = [row for visit in self._visits for row in self._rules(visit)]
        self.splits = pd.DataFrame(rules, columns=columns)

    def _rules(self, visit: Visit) -> Iterator[tuple]:
        view, nodes, splits = self._view, self._view.tree.nodes, self._view.tree.splits
        if (split := int(nodes.split[visit.node])) == LEAF:
            return
        found: list[tuple[str, Rules, tuple]] = [("primary", splits.primary, (split,))]
        for role, rules in (("competitor", splits.competitors), ("surrogate", splits.surrogates)):
            ranks = np.flatnonzero(rules.score[split] > 0)
            found += [(role, rules, (split, rank)) for rank in ranks]
        is_numeric = view.classes is None
        scale = max(nodes.risk[visit.node], splits.risk_drop[split]) if is_numeric else 1
        for role, rules, index in found:
            condition, score = view.condition(rules, index, LEFT), rules.score[index]
            if role == "surrogate":
                scores: tuple = np.nan, score, rules.adjusted[index]
            else:
                scores = score / scale, np.nan, np.nan
            missing = nodes.rows[visit.node] - rules.rows[index]
            yield visit.number, role, condition.column.name, condition.text(), *scores, missing

    def _blocks(self) -> Iterable[Block]:
        view, nodes = self._view, self._view.tree.nodes
        yield from view.one_class_remark()
        yield from (Title("Complexity table"), self.cp_table)
        if len(self.importance):
            yield from (Title("Variable importance"), self.importance.to_frame())
        by_node = dict(iter(self.splits.groupby("node", sort=False)))
        for visit, complexity in zip(self._visits, self.nodes["complexity"], strict=True):
            node = visit.node
            yield Title(f"Node {visit.number}: {visit.heading}")
            text = f"{nodes.rows[node]} rows, predicts {view.prediction(node)}"
            text += f", risk {nodes.risk[node]:.6g}"
            text += "" if view.is_leaf(node) else f", complexity {complexity:.6g}"
            if view.classes is not None:
                shares = map("{} {:.3f}".format, view.classes, nodes.value[node])
                text += f"\nprobabilities: {', '.join(shares)}"
            yield text
            if visit.number in by_node:
                yield by_node[visit.number].drop(columns=["node", "feature"]).set_index("role")
