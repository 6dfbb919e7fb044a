"""formulaic's algebra of terms, with R's meaning where the two differ."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos import tokens_to_ast
from formulaic.parser.types import ASTNode, Operator, OrderedSet, Term, Token

from jaxcart.data.formulas.words import Word

MAX_INTERACTIONS = 100_000

Terms: TypeAlias = OrderedSet[Term]


def expand(items: Sequence[Word | int], dot: Sequence[int]) -> tuple[list[list[int]], bool]:
    """The terms, and whether there is an intercept. Raises SyntaxError with the cause.

    The ``items`` are symbols, numbers, and variables by their numbers; ``dot`` is what ``.`` means.
    """
    context = {
        "__formulaic_variables_available__": list(map(str, dot)),
        "__formulaic_variables_used_lhs__": [],
    }
    try:
        tree = tokens_to_ast(map(_token, items), _ROperators())
        terms = OrderedSet() if tree is None else tree.to_terms(context=context)
    except FormulaicError as error:
        raise SyntaxError("An operator is missing, misplaced or unknown.") from error
    factors = (sorted(int(factor.expr) for factor in term.factors) for term in _variables(terms))
    return sorted(factors, key=len), _has_intercept(tree)


def _token(item: Word | int) -> Token:
    if isinstance(item, int):
        return Token(str(item), kind="name")
    if item.kind == "symbol":
        return Token(item.text, kind="context" if item.text in "()" else "operator")
    return Token(f"#{item.text}", kind="value")  # Unlike any variable's number.


def _variables(terms: Iterable[Term]) -> Terms:
    return OrderedSet(term for term in terms if not term.factors[0].expr.startswith("#"))


def _has_intercept(tree: Any) -> bool:
    """The last 0 or 1 decides, inside brackets too, and each minus around it turns it over."""
    has_intercept, pending = True, [(tree, True)]
    while pending:
        node, is_added = pending.pop()
        if isinstance(node, ASTNode) and node.args:
            *others, last = node.args
            if node.operator.symbol not in ("^", "**"):
                pending.append((last, is_added != (node.operator.symbol == "-")))
            pending += [(other, is_added) for other in others]
        elif isinstance(node, Token) and node.token.startswith("#"):
            if (constant := node.token[1:]) not in ("0", "1"):
                raise SyntaxError(f"It has the constant {constant} as a term. Use I(2 * x).")
            has_intercept = (constant == "1") == is_added
    return has_intercept


def _operands(left: Terms, right: Terms) -> tuple[Terms, Terms]:
    left, right = _variables(left), _variables(right)
    if not (left and right):
        raise SyntaxError("It crosses terms with a constant, or with nothing. Use I(2 * x).")
    if len(left) * len(right) > MAX_INTERACTIONS:
        raise SyntaxError(f"It crosses more than {MAX_INTERACTIONS:,} pairs of terms.")
    return left, right


def _within(nested: Terms, outer: Terms) -> Terms:
    """``a %in% b`` is ``a:b``. formulaic's would add ``b``."""
    whole = functools.reduce(operator.mul, outer)
    return OrderedSet(term * whole for term in nested)


def _power(terms: Terms, exponent: Terms) -> Terms:
    text = "".join(factor.expr for term in exponent for factor in term.factors)
    if not (text.startswith("#") and text[1:].isdigit() and int(text[1:]) > 0):
        raise SyntaxError("A power of terms must be a whole number. Use I(x^0.5) for arithmetic.")
    crossed = terms = _variables(terms)
    for _ in range(min(int(text[1:]), len(terms) + 1) - 1):
        _operands(terms, crossed)
        crossed = OrderedSet(first * second for first in terms for second in crossed)
    return crossed


def _product(symbol: str, precedence: float, to_terms: Callable[..., Terms]) -> Operator:
    return Operator(
        symbol,
        arity=2,
        precedence=precedence,
        associativity="left",
        to_terms=lambda left, right: to_terms(*_operands(left, right)),
    )


class _ROperators(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        usual = super().operators
        products = {one.symbol: one for one in usual if one.symbol in ("*", "/", ":")}
        between = (products["*"].precedence + products[":"].precedence) / 2
        return [
            *(one for one in usual if one.symbol in ("+", "-", ".")),
            *(_product(one.symbol, one.precedence, one.to_terms) for one in products.values()),
            _product("%in%", between, _within),
            *(
                Operator(symbol, arity=2, precedence=500, associativity="right", to_terms=_power)
                for symbol in ("^", "**")
            ),
        ]
