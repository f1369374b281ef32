"""Parses a filter or a formula. One grammar serves both, and takes the usual spellings of Python and of R."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ....schemas.errors import InputError

MAX_CHARACTERS = 10_000
MAX_DEPTH = 30
_MAX_SHOWN_CHARACTERS = 60

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")
_LEVELS = [("~",), ("or",), ("and",), ("not",), COMPARISONS, ("+", "-"), ("*", "/"), (":",), ("sign",), ("**",)]
"""The operators, from the one that binds least."""
_SPELLINGS = {
    **{"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "^": "**", "%in%": "in", "<>": "!="},
    **{"\N{GREATER-THAN OR EQUAL TO}": ">=", "\N{LESS-THAN OR EQUAL TO}": "<=", "\N{NOT EQUAL TO}": "!="},
    **{"\N{MINUS SIGN}": "-", "AND": "and", "OR": "or", "NOT": "not", "IN": "in"},
}
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?(?![\w.]))
      | (?P<operator>(and|or|not|in|AND|OR|NOT|IN)(?![\w.])
          | \*\* | [<>=!]= | <> | && | \|\| | %in% | [-+*/^:~<>=!&|()\[\],\u2264\u2265\u2260\u2212])
      | (?P<name>[^\W\d][\w.]* | `[^`]+`)
      | (?P<text>'[^']*' | "[^"]*" | \u2018[^\u2019]*\u2019 | \u201c[^\u201d]*\u201d)
    )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Name:
    """A column's name."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Literal:
    """A number, or a text in quotes."""

    value: float | str
    written: str

    def __str__(self) -> str:
        return self.written


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Expression", ...]
    keywords: tuple[tuple[str, "Expression"], ...]

    def __str__(self) -> str:
        keywords = (f"{name}={value}" for name, value in self.keywords)
        return f"{self.function}({', '.join([*map(str, self.arguments), *keywords])})"


@dataclass(frozen=True)
class Brackets:
    """A list, or one expression in parentheses."""

    opening: str
    items: tuple["Expression", ...]

    def __str__(self) -> str:
        return f"{self.opening}{', '.join(map(str, self.items))}{']' if self.opening == '[' else ')'}"


@dataclass(frozen=True)
class Prefixed:
    """An expression after "not" or a sign."""

    operator: str
    operand: "Expression"

    def __str__(self) -> str:
        return f"not {self.operand}" if self.operator == "not" else f"{self.operator}{self.operand}"


@dataclass(frozen=True)
class Chain:
    """Operands with operators of one level between them. A long sum is so no deeper than a short one."""

    operands: tuple["Expression", ...]
    operators: tuple[str, ...]

    def links(self) -> Iterator[tuple[str, "Expression"]]:
        """Yield each operand after the first, with the operator before it."""
        return zip(self.operators, self.operands[1:], strict=True)

    def __str__(self) -> str:
        return " ".join([str(self.operands[0]), *(f"{operator} {operand}" for operator, operand in self.links())])


Expression = Name | Literal | Call | Brackets | Prefixed | Chain
"""As text, each is spelled as statsmodels spells it in a term's name."""


def shown(value: object) -> str:
    """Return a part of a user's expression in quotes for a message, cut short if it is long."""
    text = str(value)
    return repr(text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}...")


def unwrapped(expression: Expression) -> Expression:
    """Return an expression without the parentheses or the I(...) around it."""
    match expression:
        case Brackets("(", (inner,)) | Call("I", (inner,), ()):
            return unwrapped(inner)
        case Call("Q", (Literal(str(name)),), ()):
            return Name(name)
    return expression


def names_in(expression: Expression) -> set[str]:
    """Return the columns that an expression names, as they are written."""
    match unwrapped(expression):
        case Name(name):
            return {name}
        case Prefixed(_, operand):
            return names_in(operand)
        case Chain(parts) | Brackets(_, parts) | Call(_, parts):
            return set().union(*map(names_in, parts))
    return set()


def items_of(expression: Expression) -> tuple[Expression, ...]:
    """Return the items of [a, b], (a, b) or c(a, b)."""
    match expression:
        case Brackets(_, items) | Call("c", items, ()):
            return items
    raise InputError(f"{shown(expression)} is not a list.", remedy="Write a list like [1, 2] or ['a', 'b'].")


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def _tokens(text: str) -> Iterator[_Token]:
    position = 0
    end = len(text.rstrip())
    while position < end:
        found = _TOKEN.match(text, position)
        if not found:
            rest = text[position:].lstrip()
            if rest[0] in "'\"`\u2018\u201c":
                raise InputError(f"The quote at {shown(rest)} is never closed.")
            raise InputError(
                f"{shown(rest)} cannot be read.", remedy="Put a text in quotes, and an unusual column's name in `...`."
            )
        kind = next(name for name in ("number", "operator", "name", "text") if found[name])
        yield _Token(kind, _SPELLINGS.get(found[kind], found[kind]), found.start(kind))
        position = found.end()
    yield _Token("end", "", end)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_tokens(text))[::-1]
        self._depth = 0

    def whole(self) -> Expression:
        expression = self._nested(0)
        if self._tokens[-1].kind != "end":
            raise self._unexpected("an operator")
        return expression

    def _unexpected(self, wanted: str) -> InputError:
        token = self._tokens[-1]
        if token.kind == "end":
            return InputError(f"{shown(self._text)} ends where {wanted} should follow.")
        remedy = "Put a column's name that has spaces in `...`." if token.kind == "name" else ""
        return InputError(f"There should be {wanted} before {shown(self._text[token.position :])}.", remedy=remedy)

    def _take(self, *operators: str) -> str | None:
        """Pass the next token and return it, if it is one of these operators."""
        token = self._tokens[-1]
        return self._tokens.pop().text if token.kind == "operator" and token.text in operators else None

    def _take_comparison(self) -> str | None:
        if [token.text for token in self._tokens[-2:]] == ["in", "not"]:
            del self._tokens[-2:]
            return "not in"
        return "==" if self._take("=") else self._take(*COMPARISONS)

    def _nested(self, level: int) -> Expression:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"{shown(self._text)} is nested more than {MAX_DEPTH} deep.")
        expression = self._expression(level)
        self._depth -= 1
        return expression

    def _expression(self, level: int) -> Expression:
        operators = _LEVELS[level]
        if operators in (("not",), ("sign",)):
            prefix = self._take("not") if operators == ("not",) else self._take("-", "+")
            return Prefixed(prefix, self._nested(level)) if prefix else self._expression(level + 1)
        if operators == ("**",):
            base = self._operand()
            return Chain((base, self._nested(level - 1)), operators) if self._take("**") else base
        operands = [self._expression(level + 1)]
        found = []
        while operator := self._take_comparison() if operators is COMPARISONS else self._take(*operators):
            found.append(operator)
            operands.append(self._expression(level + 1))
        return Chain(tuple(operands), tuple(found)) if found else operands[0]

    def _operand(self) -> Expression:
        if opening := self._take("(", "["):
            items, _ = self._items(")" if opening == "(" else "]")
            return Brackets(opening, items)
        kind, text, _ = self._tokens[-1]
        if kind in ("operator", "end"):
            raise self._unexpected("a column or a value")
        self._tokens.pop()
        if kind == "text":
            return Literal(text[1:-1], repr(text[1:-1]))
        if kind == "number":
            if not math.isfinite(float(text)):
                raise InputError(f"The number {shown(text)} is too large.")
            return Literal(float(text), text)
        return Call(text, *self._items(")", named=True)) if self._take("(") else Name(text.strip("`"))

    def _items(
        self, closing: str, named: bool = False
    ) -> tuple[tuple[Expression, ...], tuple[tuple[str, Expression], ...]]:
        """Read what stands between brackets. In a call, an item may be `named`."""
        items = []
        keywords = []
        while not self._take(closing):
            if named and self._tokens[-1].kind == "name" and self._tokens[-2].text == "=":
                name = self._tokens.pop().text
                self._tokens.pop()
                keywords.append((name, self._nested(1)))
            else:
                items.append(self._nested(1))
            if not self._take(",") and self._tokens[-1].text != closing:
                raise self._unexpected(f"{closing!r}")
        return tuple(items), tuple(keywords)


def parse(text: str) -> Expression:
    """Return the tree of a filter, a formula or a part of one, or refuse the text and say where it goes wrong."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"An expression may have {MAX_CHARACTERS:,} characters, and this has {len(text):,}.")
    if not text.strip():
        raise InputError("The expression is empty.")
    return _Parser(text).whole()


def words_of(text: str) -> list[str]:
    """Return all that could be a column's name in a text, whether or not it can be parsed."""
    tokens = _TOKEN.finditer(text[:MAX_CHARACTERS].strip())
    return [token["name"].strip("`") if token["name"] else token["text"][1:-1] for token in tokens if _is_word(token)]


def _is_word(token: re.Match[str]) -> bool:
    return bool(token["name"] or token["text"])
