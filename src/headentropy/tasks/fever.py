"""FEVER (Thorne et al., 2018) in the layout of Nie, Chen and Bansal (2019)."""

import re

from headentropy.grading import normalise
from headentropy.records import Question
from headentropy.tasks.task import Row, Task, text

VERDICTS = {
    "SUPPORTS": r"support(?:s|ed)?",
    "REFUTES": r"refute[sd]?",
    "NOT ENOUGH INFO": r"not enough info(?:rmation)?",
}


def question(row: Row) -> Question | None:
    # The Hub's field names are the wrong way round: the premise is the claim.
    claim, evidence = text(row["premise"]), text(row["hypothesis"])
    verdict = text(row["fever_gold_label"]).upper()
    if verdict not in VERDICTS:
        raise ValueError(f'"fever_gold_label" must be one of {", ".join(VERDICTS)}')
    if not evidence:
        return None
    name = text(row.get("fid") or row.get("cid") or "")
    return Question(name, claim, (verdict,), f"Evidence: {evidence}")


def judge(answer: str, question: Question) -> bool:
    """The answer starts with the right verdict and names no other."""
    normal = normalise(answer)
    named = [verdict for verdict, words in VERDICTS.items() if re.search(rf"\b{words}\b", normal)]
    return named == list(question.references) and bool(re.match(VERDICTS[named[0]], normal))


TASK = Task(
    key="feverqa",
    title="FEVER",
    hub="pietrolesci/nli_fever",
    validation="dev",
    request="You check claims against evidence.",
    form="one verdict: SUPPORTS, REFUTES or NOT ENOUGH INFO",
    question=question,
    judge=judge,
    label="Claim",
    target_only=True,
    leaves_out="without evidence, which gives their label away",
)
