"""MATH (Hendrycks et al., 2021). The reference is the solution's last box."""

from headentropy.answers import last_box
from headentropy.maths import equal
from headentropy.records import Question
from headentropy.tasks.task import Row, Task, text


def question(row: Row) -> Question | None:
    solution = text(row["solution"])
    if not (box := last_box(solution)):
        return None
    return Question("", text(row["problem"]), (solution[box.start : box.stop].strip(),))


TASK = Task(
    key="mathqa",
    title="MATH",
    hub="EleutherAI/hendrycks_math",
    configs=(
        "algebra",
        "counting_and_probability",
        "geometry",
        "intermediate_algebra",
        "number_theory",
        "prealgebra",
        "precalculus",
    ),
    validation="test",
    request="You solve mathematics problems.",
    form="the final answer alone",
    question=question,
    judge=lambda answer, question: any(equal(answer, gold) for gold in question.references),
    label="Problem",
    maths=True,
    max_new_tokens=1024,
    target_only=True,
    leaves_out="whose solution has no boxed answer",
)
