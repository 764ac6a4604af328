"""Reads a response: where its thinking ends, what it answers, and how certain it says it is."""

import re
from dataclasses import dataclass

from headentropy import working

THINKING = (("<think>", "</think>"), ("<|channel>", "<channel|>"))

_ANSWER = re.compile(r"(?<![^\W_])answer[*_ ]*[:：]", re.IGNORECASE)
_CERTAINTY = re.compile(
    r"""[*_(\["]{0,3}(?<![^\W\d_])certainty(?:[ ](?:level|score))?[*_ ]{0,4}(?:[:：=]|(?=\d))""",
    re.IGNORECASE,
)
_PERCENT = r"(100(?:\.0+)?|\d{1,2}(?:\.\d+)?)(?!\d|\.\d)"
_STATED = re.compile(rf"[\s*_\[(<\"]*{_PERCENT}")
_CERTAINTY_FIRST = re.compile(rf"\s*{_CERTAINTY.pattern}.*\n(?=\s*\S)", re.IGNORECASE)
_NUMBER_LINE = re.compile(rf"[^\n]*\n\s*{_PERCENT}%?[ .]*(?:\n|$)")
_NUMBER_AFTER = re.compile(rf"(?<=[^\d\s]): {_PERCENT}%?\.?$")  # "Pulsar: 90"
_ANSWER_IS = re.compile(r"\banswer is\b:?", re.IGNORECASE)
_BOX = re.compile(r"\\(?:boxed|fbox)\b\s*")
_CONTENT = re.compile(r"[^\s*_][^\n]*")
_OPENS_DISPLAY = re.compile(r"(?:\\\[|\$\$)\s*\n")
_WRAPPERS = (("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))
_TEXT_WRAPPERS = (*_WRAPPERS, *map(tuple, ["[]", "()", "<>", '""', "“”", "``"]))


@dataclass(frozen=True)
class Reading:
    """Ranges count characters. While the model is still thinking, all of them are empty."""

    answer: str
    text: range  # of `answer`
    span: range  # from the end-of-thinking marker up to the certainty label
    thinking: bool  # the response ends inside its thinking
    finished: bool  # a stop token, a line end or the certainty label closed the answer
    labelled: bool  # the answer follows an `Answer:` label
    certainty: float | None


def opens_thinking(text: str) -> bool:
    """Whether `text` ends inside a thinking block."""
    return any(text.rfind(start) > text.rfind(end) for start, end in THINKING)


def read(response: str, stopped: bool, opened: bool = False, maths: bool = False) -> Reading:
    """`opened` says that the prompt left a thinking block open.

    With `maths`, brackets and ratios belong to the answer, and working may come before it.
    """
    marker, length = max((response.rfind(end), len(end)) for _, end in THINKING)
    if opens_thinking(response) or (opened and marker < 0):
        return Reading("", range(0), range(0), True, False, False, None)
    begin, body = (marker, marker + length) if marker >= 0 else (0, 0)

    labels = list(_ANSWER.finditer(response, body))
    start = labels[-1].end() if labels else body
    if not labels and (first := _CERTAINTY_FIRST.match(response, start)):
        start = first.end()
    label = _CERTAINTY.search(response, start)
    end = label.start() if label else len(response)
    start, stop, line_end = _locate(response, start, end, bool(labels), maths)

    label = label or _CERTAINTY.search(response, body)
    if label:
        number = _STATED.match(response, label.end())
    else:
        number = _NUMBER_LINE.match(response, stop)
        if not number and not maths and (number := _NUMBER_AFTER.search(response, start, stop)):
            start, stop = _unwrap(response, start, number.start(), maths)
    # At the very end of a cut-off response, "9" may be the start of "95".
    certainty = float(number[1]) if number and (stopped or number.end(1) < len(response)) else None
    finished = stopped or end < len(response) or line_end < len(response)
    answer = response[start:stop]
    return Reading(
        answer,
        range(start, stop),
        range(begin, end),
        False,
        finished,
        bool(labels and answer),
        certainty,
    )


def last_box(text: str) -> range | None:
    """The content of the last `\\boxed`, with its braces matched, or up to `$` without braces."""
    if not (boxes := list(_BOX.finditer(text))):
        return None
    start = boxes[-1].end()
    if not text.startswith("{", start):
        return range(start, start + len(re.split(r"[$\n]", text[start:], maxsplit=1)[0]))
    depth = 0
    for brace in re.finditer(r"\\.|[{}]", text[start:]):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return range(start + 1, start + brace.start())
    return None


def _locate(text: str, start: int, end: int, labelled: bool, maths: bool) -> tuple[int, int, int]:
    """The answer's start and stop within `text[start:end]`, and the end of what must close it."""
    lines = list(_CONTENT.finditer(text, start, end))
    if not lines:
        return start, start, end
    # Working can follow the label, or come without one: then a box is the answer wherever it is.
    if box := last_box(text[start : end if maths else lines[0].end()]):
        line_end = text.find("\n", start + box.stop, end)
        bounds = _unwrap(text, start + box.start, start + box.stop, maths)
        return *bounds, end if line_end < 0 else line_end
    scope = (start, end) if maths or not labelled else lines[0].span()
    if phrases := list(_ANSWER_IS.finditer(text, *scope)):
        lines = list(_CONTENT.finditer(text, phrases[-1].end(), end)) or lines
    line = lines[1] if len(lines) > 1 and _OPENS_DISPLAY.match(text, lines[0].start()) else lines[0]
    bounds, closed = line.span(), line.end()
    if maths and phrases:
        bounds = working.direct(text, *bounds) or working.opening(text, *bounds)
    elif maths and labelled and (stated := working.direct(text, *bounds)):
        bounds = stated
    elif maths:  # working closes no answer by ending a line
        bounds, closed = working.conclusion(text, start, end) or bounds, end
    return *_unwrap(text, *bounds, maths), closed


def _unwrap(text: str, start: int, stop: int, maths: bool) -> tuple[int, int]:
    """Shed spaces, bold, a closing full stop, and brackets or quotes around the whole answer."""
    while True:
        inner = text[start:stop].lstrip(" \t\r*_")
        start = stop - len(inner)
        inner = inner.rstrip(" \t\r*_,;|")
        if inner.endswith(".") and not re.search(r"(?:\.[^\W\d]|\.|\\right)\.$", inner[-8:]):
            inner = inner[:-1]
        if start + len(inner) < stop:
            stop = start + len(inner)
            continue
        for left, right in _WRAPPERS if maths else _TEXT_WRAPPERS:
            core = inner[len(left) : -len(right)]
            if core and inner == left + core + right and left not in core and right not in core:
                start, stop = start + len(left), stop - len(right)
                break
        else:
            return start, stop
