"""Expands a model's formula into its terms, by the rules of Wilkinson and Rogers that R and statsmodels follow."""

from collections.abc import Iterable
from typing import NamedTuple

from ....schemas.errors import InputError
from .syntax import Brackets, Call, Chain, Expression, Literal, Name, Prefixed, parse, shown

MAX_TERMS = 200
MAX_ORDER = 4

Term = tuple[Expression, ...]
"""The factors of an interaction, or the one of a main effect."""
_Terms = dict[frozenset[Expression], Term]


class Formula(NamedTuple):
    response: Expression | None
    terms: tuple[Term, ...]
    """Main effects first, and otherwise as they were written."""
    has_intercept: bool
    offsets: tuple[Expression, ...]


def parse_formula(text: str) -> Formula:
    """Return the parts of a formula such as "death ~ age * sex". The response may be left out."""
    right = parse(text.strip().removeprefix("~"))
    response = None
    if isinstance(right, Chain) and right.operators[0] == "~":
        if len(right.operators) > 1:
            raise InputError(f"{shown(text)} has more than one ~.")
        response, right = right.operands
    has_intercept = True
    offsets = []
    terms: _Terms = {}
    for sign, part in _summands(right):
        match part:
            case Literal(0 | 1 as value):
                has_intercept = (sign == "+") == (value == 1)
            case Call("offset", (argument,), ()) if sign == "+":
                offsets.append(argument)
            case _:
                terms = _with(terms, sign, _expanded(part))
    return Formula(response, tuple(sorted(terms.values(), key=len)), has_intercept, tuple(offsets))


def _summands(expression: Expression) -> list[tuple[str, Expression]]:
    """Return the parts of a sum, each with its sign."""
    match expression:
        case Chain((first, *_), ("+" | "-", *_)):
            return [*_summands(first), *expression.links()]
        case Prefixed("-" | "+" as sign, operand):
            return [(sign, operand)]
    return [("+", expression)]


def _collected(terms: Iterable[Term]) -> _Terms:
    """Return terms without repeats. a:b and b:a are one."""
    collected: _Terms = {}
    for term in terms:
        collected.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        if len(collected) > MAX_TERMS or len(set(term)) > MAX_ORDER:
            raise InputError(f"A formula may have {MAX_TERMS} terms, each of up to {MAX_ORDER} factors.")
    return collected


def _with(terms: _Terms, sign: str, others: _Terms) -> _Terms:
    if sign == "+":
        return _collected([*terms.values(), *others.values()])
    if absent := [term for key, term in others.items() if key not in terms]:
        name = ":".join(map(str, absent[0]))
        raise InputError(
            f"The formula takes away {shown(name)}, which it does not have.",
            remedy="For a difference of two columns, write I(end - start).",
        )
    return {key: term for key, term in terms.items() if key not in others}


def _crossed(left: _Terms, right: _Terms) -> _Terms:
    return _collected(one + other for one in left.values() for other in right.values())


def _expanded(expression: Expression) -> _Terms:
    terms: _Terms = {}
    match expression:
        case Brackets("(", (inner,)):
            return _expanded(inner)
        case Chain(_, ("+" | "-", *_)):
            for sign, part in _summands(expression):
                terms = _with(terms, sign, _expanded(part))
            return terms
        case Chain(operands, operators) if set(operators) in ({"*"}, {":"}):
            terms = _expanded(operands[0])
            for operator, operand in expression.links():
                others = _expanded(operand)
                lower = [*terms.values(), *others.values()] if operator == "*" else []
                terms = _collected([*lower, *_crossed(terms, others).values()])
            return terms
        case Chain((base, Literal(2 | 3 | 4 as order)), ("**",)) if len(mains := _expanded(base)) > 1:
            terms = mains
            for _ in range(int(order) - 1):
                terms = _with(terms, "+", _crossed(terms, mains))
            return terms
        case Name() | Call() if not (isinstance(expression, Call) and expression.function == "offset"):
            return _collected([(expression,)])
    # R would read age^2 as age alone, and a / b as a nested effect.
    raise InputError(f"{shown(expression)} is not a term.", remedy=f"To compute it, write {shown(f'I({expression})')}.")
