"""Finds the result in mathematical working that boxes none."""

import re

_SENTENCE = re.compile(r"[^\s*_].*?(?:[.!?](?= +[A-Z])|$)", re.MULTILINE)
_SUBJECT = re.compile(r".* (?:is|are|equals):? (?=[-+$(\\\d])")  # "The minimum of $f$ is " $-10$
_VALUE = re.compile(
    r"\\\(.+?\\\)|\\\[.+?\\\]|\$\$?[^$]+\$\$?(?!\d)|(?<![\w.^])-?\d+(?:[.,/]\d+)*(?![\w^])"
)
_WORD = re.compile(r"(?<![\w\\{])(?!and\b|or\b)[A-Za-z]{2,}(?![\w(}])")
_NO_RESULT = re.compile(r"(?:\\[][]|\$\$|\\end\{.*\})[\s.]*$|.*certainty", re.IGNORECASE)


def direct(text: str, start: int, stop: int) -> tuple[int, int] | None:
    """The result in a line that gives it at once. None if the line is the start of working."""
    line = text[start:stop]
    bare = _bare(line)
    if line.rstrip().endswith(":") or (not bare and len(_SENTENCE.findall(line)) > 1):
        return None
    if subject := _SUBJECT.match(text, start, stop):
        return opening(text, subject.end(), stop)
    return (start, stop) if bare else None


def opening(text: str, start: int, stop: int) -> tuple[int, int]:
    """The value with which a phrase begins, without the explanation after it."""
    value = None if _bare(text[start:stop]) else _VALUE.match(text, start, stop)
    return value.span() if value else (start, stop)


def conclusion(text: str, start: int, stop: int) -> tuple[int, int] | None:
    """What the last sentence with a value states, or else its last value."""
    for sentence in reversed(list(_SENTENCE.finditer(text, start, stop))):
        if _NO_RESULT.match(sentence[0]):
            continue
        if stated := direct(text, *sentence.span()):
            return stated
        if values := list(_VALUE.finditer(text, *sentence.span())):
            return values[-1].span()
    return None


def _bare(phrase: str) -> bool:
    """A value with at most a unit, such as "12 square feet", and no sentence."""
    return len(_WORD.findall(_VALUE.sub("", phrase))) < 3
