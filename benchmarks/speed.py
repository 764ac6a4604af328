"""Us and the peers in turn, on the same prompts, dtype, cores and token budget.

    python benchmarks/speed.py --dataset tqa --data DIR --questions 128 --vllm ENV/bin/python

Every round has new questions, so that no cache knows them, and the first is a warm-up.
"""

import argparse
import contextlib
import dataclasses
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pandas as pd
import psutil

from headentropy.generate import Generator
from headentropy.job import Job
from headentropy.tasks.loading import load_questions

REFERENCE = "ours:trace"


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    add("--dataset", default="tqa")
    add("--data", help="as for generate.py")
    add("--max-new-tokens", type=int)
    add("--questions", type=int, default=128, help="in a round")
    add("--rounds", type=int, default=3)
    add(
        "--serial", type=int, default=8, help="questions a round, for those that take one at a time"
    )
    add("--warm-up", type=int, default=8, help="questions")
    add(
        "--against",
        nargs="*",
        default=["ours:default", "generate:64", "eager"],
        help="ours:FEATURES, ours:FEATURES:single, generate:BATCH, eager",
    )
    add("--vllm", metavar="PYTHON", help="of an environment with vLLM")
    add("--polygraph", metavar="PYTHON", help="of an environment with lm-polygraph")
    return parser.parse_args()


def prepare(asked):
    job = Job(dataset=asked.dataset, max_new_tokens=asked.max_new_tokens)
    generator = Generator(job, asked.model)
    task, chat, count = generator.task, generator.chat, asked.rounds * asked.questions
    questions = []
    for question in load_questions(task, "train", asked.data)[: count + asked.warm_up]:
        ids = chat.prompt(*task.message(question)).ids
        questions.append(
            {"record": dataclasses.asdict(question), "prompt": ids, "text": chat.decode(ids)}
        )
    if len(questions) < count + asked.warm_up:
        sys.exit(f"the training split has only {len(questions)} questions")
    rounds = [questions[n : n + asked.questions] for n in range(0, count, asked.questions)]
    return {
        "model": generator.checkpoint.source,
        "dataset": task.key,
        "dtype": generator.dtype,
        "device": str(generator.device),
        "budget": generator.budget,
        "stops": sorted(generator.engine.stops),
        "longest": max(len(question["prompt"]) for question in questions) + generator.budget,
        "rounds": [questions[count:], *rounds],
    }


def contest(name, python, settings):
    """The timed rounds, and the peak of host memory in the process with its children."""
    with tempfile.TemporaryDirectory() as folder:
        path, log, peak = Path(folder, "job.json"), Path(folder, "log"), 0
        path.write_text(json.dumps(settings))
        command = [python, Path(__file__).with_name("contestant.py"), path, name]
        with log.open("w") as file, psutil.Popen(command, stdout=file, stderr=file) as process:
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_info().rss for member in family))
                time.sleep(0.5)
        if process.returncode:
            sys.exit(f"{name} failed:\n{log.read_text()[-3000:]}")
        return json.loads(path.read_text()), peak


def main():
    asked = options()
    settings = prepare(asked)
    pythons = dict.fromkeys([REFERENCE, *asked.against], sys.executable)
    pythons |= {name: python for name in ("vllm", "polygraph") if (python := getattr(asked, name))}
    table = {}

    def said(ids):  # some peers leave the stop token out
        return [token for token in ids if token not in settings["stops"]]

    for name, python in pythons.items():
        serial = name in ("eager", "polygraph", "generate:1") or name.endswith(":single")
        rounds = [batch[: asked.serial if serial else None] for batch in settings["rounds"]]
        results, peak = contest(name, python, settings | {"rounds": rounds})
        pairs = [
            (question.setdefault("response", response), response)
            for batch, result in zip(rounds, results, strict=True)
            for question, response in zip(batch, result["responses"], strict=True)
        ][len(rounds[0]) :]
        times = [result["seconds"] / len(result["responses"]) for result in results[1:]]
        taps = median(
            result["taps"] / (result["seconds"] - result["taps"]) for result in results[1:]
        )
        table[name] = {
            "s/question": median(times),
            "fastest": min(times),
            "slowest": max(times),
            "tokens": sum(len(theirs) for _, theirs in pairs) / len(pairs),
            "same as ours": sum(said(ours) == said(theirs) for ours, theirs in pairs) / len(pairs),
            "peak GB": peak / 1e9,
            "taps %": 100 * taps or None,
            **{
                f"{part} %": 100 * median(r[part] / r["seconds"] for r in results[1:]) or None
                for part in ("linear", "attention")
            },
        }
        print(f"{name}: {median(times):.3f} s a question", file=sys.stderr)
    for name in [
        name for name in table if "eager" in table and name.startswith(("vllm", "generate"))
    ]:
        table[f"{name} + eager"] = {
            "s/question": table[name]["s/question"] + table["eager"]["s/question"]
        }
    frame = pd.DataFrame(table, dtype=float).T
    frame.insert(1, "ratio", frame["s/question"] / table[REFERENCE]["s/question"])
    print(*(settings[key] for key in ("model", "dataset", "dtype", "device")), sep=", ")
    print(frame.to_string(float_format="%.3f", na_rep=""))


if __name__ == "__main__":
    main()
