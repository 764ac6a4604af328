"""TriviaQA without its evidence (Joshi, Choi, Weld and Zettlemoyer, 2017). Any alias counts."""

from headentropy.records import Question
from headentropy.tasks.task import Row, Task, text


def question(row: Row) -> Question:
    asked, answer = text(row["question"]), row["answer"]
    if not isinstance(answer, dict) or not isinstance(answer["aliases"], list):
        raise ValueError('"answer" must be an object with a list of "aliases"')
    if asked[:1] == asked[-1:] == '"' and '""' in asked:  # quoted for CSV at the source
        asked = asked[1:-1].replace('""', '"')
    names = [answer.get("value"), *answer["aliases"], *(answer.get("normalized_aliases") or ())]
    references = tuple(text(name) for name in names if name is not None)
    return Question(text(row.get("question_id") or ""), asked, references)


TASK = Task(
    key="tqa",
    title="TriviaQA",
    hub="mandarjoshi/trivia_qa",
    configs=("rc.nocontext",),
    request="You answer trivia questions with 1 to 3 words only.",
    question=question,
)
