"""A formula's response and terms, resolved against a table's columns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from jaxcart.data.formulas.expressions import parse_expression
from jaxcart.data.formulas.words import Word, form_of, read_words, spell, split_outermost
from jaxcart.data.tables import Table

_CONDITIONS = {"<", "<=", ">", ">=", "==", "!=", "&", "!"}
_PLUS, _MINUS = Word("symbol", "+"), Word("symbol", "-")


@dataclass(frozen=True)
class ModelTerms:
    """A formula with ``.`` expanded. A name is a column of the table unless it is ``derived``."""

    features: tuple[str, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    derived: tuple[str, ...]


class Variable(NamedTuple):
    """A column, or an expression of columns."""

    name: str
    derived: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return parse_expression(self.name).variables if self.derived else (self.name,)


class Formula:
    """A formula's two sides. Making one checks that it keeps to the fixed list of transforms."""

    def __init__(self, text: str) -> None:
        self.text = text
        with self._explaining():
            parts = split_outermost(read_words(text))
            tildes = [number for number, part in enumerate(parts) if part[0].symbol == "~"]
            left, right = (parts[: tildes[0]], parts[tildes[0] + 1 :]) if tildes else ([], parts)
            self.response = self._response(left)
            if "+" in _symbols(right) and _symbols(right) & _CONDITIONS:
                raise SyntaxError("A condition beside other terms needs brackets: a + (x > 3).")
            self._items = _one_name_each(_without_double_signs(_items(right)))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except SyntaxError as error:
            raise ValueError(
                f"Cannot read the formula {self.text!r}: {error.msg} A formula looks like "
                "'y ~ a + b'; put `backticks` around names with spaces or symbols."
            ) from error

    def _response(self, parts: list[list[Word]]) -> Variable | None:
        """All of the left side is arithmetic, as in R."""
        if len(parts) > 1 and all(part[0].kind == "name" or part[0].text == "+" for part in parts):
            raise ValueError(
                f"The formula {self.text!r} has several responses, but a model has one. Use "
                "I(a + b) for arithmetic, and `backticks` around a name with spaces."
            )
        return _variable(parts) if parts else None

    def resolve(self, table: Table) -> ModelTerms:
        from jaxcart.data.formulas.algebra import expand  # formulaic is slow to import.

        withheld = self.response.columns if self.response else ()
        dot = [Variable(name, False) for name in table.variables if name not in withheld]
        numbers: dict[Variable, int] = {}  # By first mention, which orders those of one term.
        for item in self._items:
            for variable in [item] if isinstance(item, Variable) else dot * (item.text == "."):
                numbers.setdefault(variable, len(numbers))
        # Also those that are subtracted, where a typo would keep a column in.
        for name in (name for variable in numbers for name in variable.columns):
            if name not in withheld:
                table.position(name)
        with self._explaining():
            items = [numbers[item] if isinstance(item, Variable) else item for item in self._items]
            terms, intercept = expand(items, [numbers[one] for one in dot if one in numbers])

        used = dict.fromkeys(number for term in terms for number in term)
        features = list(map(list(numbers).__getitem__, used))
        self._check_features(features)
        positions = {number: position for position, number in enumerate(used)}
        return ModelTerms(
            features=tuple(feature.name for feature in features),
            terms=tuple(tuple(positions[number] for number in term) for term in terms),
            intercept=intercept,
            derived=tuple(feature.name for feature in features if feature.derived),
        )

    def _check_features(self, features: Sequence[Variable]) -> None:
        plain = {feature.name for feature in features if not feature.derived}
        for feature in features:
            if self.response and set(self.response.columns) <= set(feature.columns):
                raise ValueError(
                    f"The formula {self.text!r} predicts {self.response.name!r} from "
                    f"{feature.name!r}, that is, from itself. Remove that term."
                )
            if feature.derived and feature.name in plain:
                raise ValueError(
                    f"In the formula {self.text!r}, {feature.name!r} is both a column and an "
                    "expression. Rename the column, or remove one of the two."
                )


def _symbols(parts: list[list[Word]]) -> set[str]:
    return {part[0].symbol for part in parts}


def _variable(parts: list[list[Word]]) -> Variable:
    while len(parts) == 1 and parts[0][0].symbol in ("(", "{"):
        parts = split_outermost(parts[0][1:-1])
    words = [word for part in parts for word in part]
    if len(words) == 1 and words[0].kind == "name":
        return Variable(words[0].text, False)
    return Variable(parse_expression(spell(words)).text, True)


def _items(parts: list[list[Word]]) -> Iterator[Variable | Word]:
    """Variables, and the words between them. A condition is one variable."""
    if _symbols(parts) & _CONDITIONS:
        yield _variable(parts)
        return
    for part in parts:
        first = part[0]
        if first.symbol == "(":
            yield from [first, *_items(split_outermost(part[1:-1])), part[-1]]
        elif first.symbol == ".":  # In brackets, or formulaic misreads a sign that follows.
            yield from [Word("symbol", "("), first, Word("symbol", ")")]
        elif first.symbol == "|":
            raise SyntaxError("There are no random effects or parts. For 'or', write I(a | b).")
        else:
            yield _variable([part]) if len(part) > 1 or first.kind == "name" else first


def _without_double_signs(items: Iterable[Variable | Word]) -> list[Variable | Word]:
    """``a + + b`` is ``a + b``, and ``a + -1`` is ``a - 1``."""
    kept: list[Variable | Word] = []
    for item in items:
        if item == _PLUS and kept[-1:] in ([_PLUS], [_MINUS]):
            continue
        is_number = isinstance(item, Word) and item.kind == "number"
        if is_number and kept[-2:] in ([_PLUS, _MINUS], [_MINUS, _MINUS]):
            kept[-2:] = [_MINUS if kept[-2] == _PLUS else _PLUS]
        kept.append(item)
    return kept


def _one_name_each(items: list[Variable | Word]) -> list[Variable | Word]:
    """An expression keeps its first spelling, so that another one removes or repeats it."""
    first: dict[object, Variable] = {}
    return [
        first.setdefault(form_of(item.name), item)
        if isinstance(item, Variable) and item.derived
        else item
        for item in items
    ]


def check_formula(formula: str) -> None:
    """Raise ValueError unless the formula keeps to the fixed list of transforms."""
    Formula(formula)
