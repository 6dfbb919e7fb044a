"""The words of a formula. Names may hold anything, so no later stage sees them as source text."""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

_CONSTANTS = {"TRUE": "True", "True": "True", "FALSE": "False", "False": "False"}
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_WORD = re.compile(
    r"""(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")
    |`(?P<quoted>(?:\\`|[^`])*)`
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?(?![\w.])
    |(?P<name>(?:[\w.]|[^\x00-\x7f\s])+)(?P<call>\s*(?=\())?
    |(?P<symbol>%in%|%/?%|\*\*|//|[<>=!]=|\S)""",
    re.VERBOSE,
)
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class Word(NamedTuple):
    kind: str  # "name", "function", "symbol", or a Python literal: "number", "text" or "boolean".
    text: str

    @property
    def symbol(self) -> str:
        return self.text if self.kind == "symbol" else ""


def read_words(source: str) -> list[Word]:
    """Raises SyntaxError for a malformed text in quotes."""
    return list(map(_word, _WORD.finditer(source)))


def _word(match: re.Match[str]) -> Word:
    if match["quoted"] is not None:
        return Word("name", match["quoted"].replace("\\`", "`"))
    if number := match["number"]:
        return Word("number", repr(int(number) if number.isdigit() else float(number)))
    if match["text"]:
        return Word("text", repr(ast.literal_eval(match["text"])))
    if match["symbol"] or match["name"] == ".":
        return Word("symbol", match["symbol"] or ".")
    if match["name"] in _CONSTANTS:
        return Word("boolean", match["name"])
    return Word("name" if match["call"] is None else "function", match["name"])


def spell(words: Sequence[Word]) -> str:
    """With the same spacing however it was typed, so that one expression has one name."""
    parts, follows_value = [], False
    for word in words:
        text = word.text
        if word.kind == "name" and (text in _CONSTANTS or not _PLAIN_NAME.fullmatch(text)):
            text = "`{}`".format(text.replace("`", "\\`"))
        elif word.symbol == ",":
            text = ", "
        elif word.symbol and word.symbol not in _DEPTHS and follows_value:
            text = f" {text} "
        elif follows_value and not word.symbol:
            text = f" {text}"
        parts.append(text)
        follows_value = word.kind not in ("symbol", "function") or _DEPTHS.get(word.symbol) == -1
    return "".join(parts)


def as_python(word: Word) -> str:
    """A literal as Python spells it."""
    return _CONSTANTS[word.text] if word.kind == "boolean" else word.text


def split_outermost(words: Sequence[Word]) -> list[list[Word]]:
    """Single words, except that brackets stay with their content and with their function."""
    parts: list[list[Word]] = []
    depth = 0
    for word in words:
        if depth <= 0 and not (parts and parts[-1][-1].kind == "function"):
            parts.append([])
        parts[-1].append(word)
        depth += _DEPTHS.get(word.symbol, 0)
        if depth < 0:
            break
    if depth:
        raise SyntaxError("Its brackets do not match.")
    return parts


def form_of(source: str) -> tuple[object, ...]:
    """The same for ``x^2``, ``x**2`` and ``x^2.0``."""
    words = (Word("symbol", "^") if word.symbol == "**" else word for word in read_words(source))
    return tuple(float(word.text) if word.kind == "number" else word for word in words)
