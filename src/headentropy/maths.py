"""Mathematical equality of two answers: math-verify, with guards where it is too generous."""

import re
import threading
from collections.abc import Callable
from unicodedata import normalize

from headentropy.records import HeadEntropyError

SECONDS = 5
MOST_CHARACTERS = 500  # the longest reference in MATH has about 160

_DECORATION = re.compile(r"\\(?:left|right|!|,|;| )|[\s$]")
_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mbox)\{([^{}]*)\}")
_BASE = re.compile(r"([0-9a-z.]+)_\{?(\d+)\}?")
_CLOCK = re.compile(r"\d{1,2}:\d\d(?:[ap]\.?m\.?)?")
_EQUALS = re.compile(r"(?<![<>!])=")
_SEVERAL = re.compile(r"=.*(?:,|\bor\b|\band\b).*=")  # "x = 1 or x = 2"
_COUNTED = re.compile(r"(?<=\d) [a-z]{3,}(?<!th)s$")  # "6 matches", and not "3 fifths"
_RADICAND = r"\s*(\d+(?:\.\d+)?|[^\W\d]|\((?:[^()]|\([^()]*\))*\)|\{[^{}]*\})"
# Plain notation that math-verify does not read.
_AS_LATEX: dict[str, str | Callable[[re.Match[str]], str]] = {
    f"√{_RADICAND}": r"\\sqrt{\1}",
    f"∛{_RADICAND}": r"\\sqrt[3]{\1}",
    "[⁻⁰¹²³⁴-⁹]+": lambda power: "^{" + normalize("NFKC", power[0]).replace("−", "-") + "}",
    "[¼-¾⅐-⅞]": lambda part: r"\frac{" + normalize("NFKC", part[0]).replace("⁄", "}{") + "}",
    r"(?<=\d) (\d+)/(\d+)": r"\\frac{\1}{\2}",
    r"(?<![a-z\\])pi\b": r"\\pi ",
    r"\*\*": "^",
    "·": r"\\cdot ",
    "°": r"^\\circ ",
    "∞": r"\\infty ",
    "∪": r"\\cup ",
}


class Undecided(Exception):
    """math-verify ran out of time, which is not the same as finding a difference."""


def equal(answer: str, reference: str) -> bool:
    if len(answer) > MOST_CHARACTERS:
        return False
    answer, reference = _latex(answer), _latex(reference)
    ours, gold = _plain(answer), _plain(reference)
    if not ours:
        return False
    if ours == gold:
        return True
    ours, gold = ours.lower(), gold.lower()
    # Read as products of letters, "east" would equal "seat"; and 52_8 would equal 52_9.
    if re.fullmatch(r"[a-z]{3,}", gold) and (_TEXT.search(reference) or len(gold) > 3):
        return ours == gold
    if _CLOCK.fullmatch(gold):
        return ours.replace(".", "") == gold.replace(".", "")
    if (base := _BASE.fullmatch(gold)) and base[1][0].isdigit():
        other = _BASE.fullmatch(ours)
        return other.groups() == base.groups() if other else ours == base[1]
    if "=" not in reference and not _SEVERAL.search(answer):
        answer = _EQUALS.split(answer)[-1]
    return _verify(_COUNTED.sub("", answer), reference)


def _latex(text: str) -> str:
    for plain, latex in _AS_LATEX.items():
        text = re.sub(plain, latex, text)
    return text


def _plain(text: str) -> str:
    return _DECORATION.sub("", _TEXT.sub(r"\1", text))


def _verify(answer: str, reference: str) -> bool:
    # Imported here: sympy takes half a second that the other datasets need not pay.
    from math_verify import LatexExtractionConfig, parse, verify
    from math_verify.errors import TimeoutException

    if threading.current_thread() is not threading.main_thread():
        raise HeadEntropyError("grade MATH on the main thread: its time limit needs signals")
    try:
        # One box a side: bare "2\sqrt{3}" reads as 2, and of a sentence its last number is read.
        gold, ours = (
            parse(
                "\\boxed{" + re.sub(r"\\?\$", "", text) + "}",
                [LatexExtractionConfig(boxed_match_priority=0)],
                extraction_mode="first_match",
                parsing_timeout=SECONDS,
                raise_on_error=True,
            )
            for text in (reference, answer)
        )
        return bool(verify(gold, ours, timeout_seconds=SECONDS, raise_on_error=True))
    except TimeoutException:
        raise Undecided from None
    except Exception:  # sympy raises all kinds on text that is not mathematics
        return False
