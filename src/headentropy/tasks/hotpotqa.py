"""HotpotQA with distractor passages (Yang et al., 2018)."""

from headentropy.records import Question
from headentropy.tasks.task import Row, Task, text


def question(row: Row) -> Question:
    passages = zip(row["context"]["title"], row["context"]["sentences"], strict=True)
    context = "\n\n".join(f"{title}: {''.join(sentences).strip()}" for title, sentences in passages)
    return Question(
        text(row.get("id") or ""), text(row["question"]), (text(row["answer"]),), context
    )


TASK = Task(
    key="hqa",
    title="HotpotQA",
    hub="hotpotqa/hotpot_qa",
    configs=("distractor",),
    request="You answer questions about the passages with 1 to 5 words only.",
    question=question,
)
