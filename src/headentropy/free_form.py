"""Decides whether an answer of any length states a reference."""

import re
from collections.abc import Sequence

from headentropy import maths
from headentropy.answers import last_box
from headentropy.grading import exact_match, normalise

LACKING = 0.4  # of a reference's words, at most: none of two, one of three or four, two of five
_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_FILLERS = "and as at by for from his her in is its of on or that to was were who with".split()
_ENDING = re.compile(r"(?<=[^\W\d]{4})(?:ations?|ing|e?d|e?s|e|(?<=ia)ns?)$|(?<=[^\W\d]{3})s$")
_ASIDE = re.compile(r"\([^()]*\)")
# "Not Mark Twain" names him to rule him out. "Not only" rules nothing out.
_DENIAL = re.compile(
    r"(?:\bnot|n['’]t|\bneither|\brather than) (?!only\b)(?:(?!\bbut\b)[^,.;:!?\n])*", re.IGNORECASE
)
_FOOTNOTE = re.compile(r"(?<=[a-z]{3})\d{1,2}(?=\.)")  # "the Earl of Derby1."


def states(answer: str, references: Sequence[str], question: str = "") -> bool:
    """Whether the answer has a reference as a phrase, or most of its words with all its numbers.

    Of those words, the question's own prove nothing, since answers repeat them. A boxed answer is
    compared as mathematics, which can raise `maths.Undecided`.
    """
    if box := last_box(answer):
        return any(maths.equal(answer[box.start : box.stop], gold) for gold in references)
    if exact_match(answer, references):
        return True
    affirmed = answer if any(map(_DENIAL.search, references)) else _DENIAL.sub(" ", answer)
    said = _words(affirmed) + _words(_FOOTNOTE.sub("", affirmed))
    phrase, idle = f" {' '.join(said)} ", {*_words(question), *_FILLERS}
    known = {*said, *map(str.__add__, said, said[1:])}  # "sea shells" holds "seashells"
    for reference in references:
        words = _words(reference)
        joined = "".join(words)
        if (words and f" {' '.join(words)} " in phrase) or (joined.isalpha() and joined in known):
            return True
        for form in (words, _words(_ASIDE.sub(" ", reference))):
            telling = set(form) - idle
            lacking = telling - known
            few = len(lacking) <= LACKING * len(telling)
            if telling and few and all(map(str.isalpha, lacking)):
                return True
    return False


def _words(text: str) -> list[str]:
    return [_DIGITS.get(word) or _ENDING.sub("", word) for word in normalise(text).split()]
