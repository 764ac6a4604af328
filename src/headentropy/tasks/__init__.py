"""The datasets. Each file that defines `TASK` is one."""

from headentropy import plugins
from headentropy.records import HeadEntropyError
from headentropy.tasks.task import Task


def all_tasks() -> dict[str, Task]:
    return {m.TASK.key: m.TASK for m in plugins.modules(__name__) if hasattr(m, "TASK")}


def get_task(key: str) -> Task:
    tasks = all_tasks()
    if key not in tasks:
        raise HeadEntropyError(
            f"unknown dataset {key!r}; choose from {', '.join(tasks)}, or give a file as --data"
        )
    return tasks[key]
