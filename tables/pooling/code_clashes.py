"""Tells categories that tables code or spell differently from those that a table merely lacks."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from itertools import combinations
from typing import NamedTuple

from ..columns import likeness_key
from ..reading.sheet import quoted
from .listing import listed
from .profiles import Profile

_MAX_ABBREVIATION = 4
_CHANCE_ONE_IN = 10
"""In long lists, fewer look-alikes than one in this many are taken for chance."""
_MAX_BINARY_CODES = 3
"""Yes and no may come with a code for "unknown"."""
_MIN_UNMATCHED_FRACTION = 0.4
"""Where yes and no are coded in two ways, the codes without a match cover about half of the rows, or more."""
_MIN_END_FRACTION = 0.1
_MAX_SHIFT_ERROR = 0.5
_SYNONYMS = (
    "yes y true t ja oui si present positive pos",
    "no n false f nein non absent negative neg none",
    "female f woman women w girl weiblich",
    "male m man men boy mannlich",
    "dead died death deceased expired",
    "alive lived living survived",
    "ill sick diseased",
    "well healthy",
    "white caucasian",
    "black africanamerican",
    "former ex past",
)
_MEANINGS = [frozenset(words.split()) for words in _SYNONYMS]
_ROMAN_NUMERAL = re.compile(r"[ivx]+[abc]?")


class CodeClash(NamedTuple):
    """Two tables whose categories do not seem to mean the same."""

    one: Profile
    other: Profile
    problem: str


class _Vocabulary(NamedTuple):
    """The categories that a table has or declares."""

    profile: Profile
    spellings: dict[str, str]
    """By their keys."""
    fractions: dict[str, float]
    """The fraction of the rows that has each key."""


def find_code_clash(profiles: Iterable[Profile], key: Callable[[str], str], are_classes: bool) -> CodeClash | None:
    """Return two tables that seem to code or spell a column differently, if there are any.

    `key` is equal for the spellings that count as one category already. `are_classes` is for a target.
    """
    distinct: dict[frozenset[str], _Vocabulary] = {}
    for profile in profiles:
        spellings = {key(text): text for text in (*profile.declared, *profile.counts)}
        total = sum(profile.counts.values()) or 1
        fractions = {key(text): count / total for text, count in profile.counts.items()}
        distinct.setdefault(frozenset(spellings), _Vocabulary(profile, spellings, fractions))
    for (keys, one), (other_keys, other) in combinations(distinct.items(), 2):
        own, others = keys - other_keys, other_keys - keys
        # A table that uses categories of both shows that they are different things.
        if not own or not others or any(third & own and third & others for third in distinct):
            continue
        if reason := _why_clash(one, other, are_classes):
            lists = [f"{listed(each.spellings.values())} in {each.profile.table}" for each in (one, other)]
            return CodeClash(one.profile, other.profile, f"has {lists[0]}, but {lists[1]}. {reason}")
    return None


def _why_clash(one: _Vocabulary, other: _Vocabulary, are_classes: bool) -> str | None:
    """Return why two tables clash, each of which has a category that the other lacks."""
    own = [text for key, text in one.spellings.items() if key not in other.spellings]
    others = [text for key, text in other.spellings.items() if key not in one.spellings]
    matches = look_alikes(own, others)
    if _CHANCE_ONE_IN * len(matches) >= min(len(own), len(others)):
        text, match = next(iter(matches.items()))
        return f"{quoted(text)} and {quoted(match)} look like one category"
    if min(len(one.spellings), len(other.spellings)) < 2:  # such as a women's hospital, or a site's own name
        return None
    if len(own) == len(one.spellings) and (are_classes or _could_be_renamed(own, others)):
        return "They have none in common"
    if any(_is_recoded_binary(*pair) or _is_counted_from_one(*pair) for pair in ((one, other), (other, one))):
        return "They look like two ways to code the same thing"
    return None


def _could_be_renamed(texts: list[str], others: list[str]) -> bool:
    """Return whether two lists could be other words for the same things.

    They would be about as long, which each site's wards or doctors seldom are. And they would not be other years or
    other bands of age.
    """
    numerals = [{numeral for text in each for numeral in re.findall(r"\d+", text)} for each in (texts, others)]
    are_other_numbers = all(re.search(r"\d", text) for text in (*texts, *others)) and not numerals[0] & numerals[1]
    return abs(len(texts) - len(others)) <= 1 and not are_other_numbers


def _is_recoded_binary(binary: _Vocabulary, other: _Vocabulary) -> bool:
    """Return whether one table has 0 and 1, and the other such codes as 1 and 2, or -1 and 1."""
    if binary.spellings.keys() != {"0", "1"} or len(other.spellings) > _MAX_BINARY_CODES:
        return False
    unmatched = binary.spellings.keys() ^ other.spellings.keys()
    covered = sum(each.fractions.get(key, 0) for each in (binary, other) for key in unmatched)
    return covered >= _MIN_UNMATCHED_FRACTION


def _is_counted_from_one(from_zero: _Vocabulary, from_one: _Vocabulary) -> bool:
    """Return whether a scale runs from 0 in one table and from 1 in the other, and the rows have moved up with it."""
    count = len(from_zero.spellings)
    codes = [str(number) for number in range(count + 1)]
    if from_zero.spellings.keys() != set(codes[:-1]) or from_one.spellings.keys() != set(codes[1:]):
        return False
    means = [sum(int(code) * fraction for code, fraction in each.fractions.items()) for each in (from_zero, from_one)]
    at_the_ends = from_zero.fractions.get(codes[0], 0) + from_one.fractions.get(codes[-1], 0)
    return abs(means[1] - means[0] - 1) < _MAX_SHIFT_ERROR and at_the_ends >= _MIN_END_FRACTION


def look_alikes(texts: Collection[str], others: Collection[str]) -> dict[str, str]:
    """Pair texts with one of the others that probably means the same, such as "F" with "Female"."""
    by_form: dict[object, str] = {}
    for other in others:
        for form in _forms(other, as_match=True):
            by_form.setdefault(form, other)
    matches = {text: [by_form[form] for form in _forms(text, as_match=False) if form in by_form] for text in texts}
    return {text: found[0] for text, found in matches.items() if found}


def _forms(text: str, as_match: bool) -> list[object]:
    """Return the keys under which a text meets its look-alikes, the surest first."""
    plain = _plain(text)
    forms: list[object] = [plain, *(meaning for meaning in _MEANINGS if plain in meaning)]
    if plain.isalpha() and not _ROMAN_NUMERAL.fullmatch(plain):
        short, long = ("short", "long") if as_match else ("long", "short")
        forms.append((short, plain))
        # Two letters more, since the blood group A is no abbreviation of AB.
        forms += [(long, plain[:length]) for length in range(1, min(_MAX_ABBREVIATION, len(plain) - 2) + 1)]
    return forms


def _plain(text: str) -> str:
    """Return a text without accents, spaces, hyphens within words, British spellings and zeros in front."""
    plain = unicodedata.normalize("NFKD", likeness_key(text))
    plain = re.sub(r"[\u0300-\u036f\s_']|(?<=[^\W\d])[-./](?=\w)", "", plain)
    plain = re.sub(r"(?<=[a-z])[ao](?=e[a-z])|(?<=[a-z]{2}o)u(?=r)", "", plain)
    return re.sub(r"(?<![\d.,])0+(?=\d)", "", plain)
