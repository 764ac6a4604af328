"""Decides whether a short answer matches a reference."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

# A word keeps what changes its meaning: a number's sign and inner marks, and the end of "C++".
_WORD = re.compile(r"(?:(?<![^\s(])-(?=\d))?[^\W_]+(?:(?<=\d)[.:/]\d[^\W_]*)*[+#]*")
_JOINERS = re.compile(r"['’`]|(?<=\d),(?=\d{3}\b)|(?<=\b[a-z])\.(?=[a-z]\b)|[\u0300-\u036f]")
_ARTICLES = frozenset({"a", "an", "the"})


def normalise(text: str) -> str:
    """Without case, accents, articles and punctuation: "The U.S.A." and "usa" are equal."""
    text = unicodedata.normalize("NFKD", text).casefold().replace("−", "-").replace("&", " and ")
    words = _WORD.findall(_JOINERS.sub("", text))
    # A last "a" is a name, as in "vitamin A". Symbols alone, such as "%", stay as they are.
    return " ".join([w for w in words[:-1] if w not in _ARTICLES] + words[-1:]) or text.strip()


def exact_match(answer: str, references: Sequence[str]) -> bool:
    normal = normalise(answer)
    return bool(normal) and any(normal == normalise(reference) for reference in references)


def token_f1(answer: str, references: Sequence[str]) -> float:
    """The best F1 between the words of the answer and those of a reference."""
    ours = Counter(normalise(answer).split())
    others = (Counter(normalise(reference).split()) for reference in references)
    scores = (2 * (ours & o).total() / (ours.total() + o.total()) for o in others if ours & o)
    return max(scores, default=0.0)
