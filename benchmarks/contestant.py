"""Times one contestant of speed.py, in a process and perhaps an environment of its own."""

import json
import sys
import tempfile
import time
from pathlib import Path

import peers


def ours(settings, features, single=False):
    """From the questions' text to Parquet parts on disk, as `headentropy generate` does it."""
    from stopwatch import seconds_in, tap_seconds

    from headentropy import rows, store
    from headentropy.commands.shared import keep_freed_memory
    from headentropy.engine import adapt, attention
    from headentropy.generate import Generator
    from headentropy.job import Job
    from headentropy.records import Question

    keep_freed_memory()
    flags = {name: settings[name] for name in ("dataset", "dtype", "device")}
    job = Job(**flags, features=features, max_new_tokens=settings["budget"])
    generator = Generator(job, settings["model"])

    def run(questions):
        numbered = list(enumerate(Question(**question["record"]) for question in questions))
        responses, device = {}, generator.device
        kernels = [(attention, name) for name in ("fused", "weights", "mix")]
        with (
            tap_seconds(device, (rows, "pooled")) as run.taps,
            seconds_in(device, (adapt.PackedLinear, "forward")) as run.linear,
            seconds_in(device, *kernels) as run.attention,
            tempfile.TemporaryDirectory() as folder,
            store.Writer(Path(folder)) as writer,
        ):
            for batch in [[item] for item in numbered] if single else [numbered]:
                for row in generator.answer(batch, generator.features):
                    writer.add(row)
                    responses[row["index"]] = row["response_ids"]
        return [response for _, response in sorted(responses.items())]

    return run


if __name__ == "__main__":
    path, (name, *arguments) = Path(sys.argv[1]), sys.argv[2].split(":")
    settings = json.loads(path.read_text())
    run = (ours if name == "ours" else getattr(peers, name))(settings, *arguments)
    results = []
    for questions in settings["rounds"]:
        start = time.perf_counter()
        responses = run(questions)
        seconds = time.perf_counter() - start
        parts = {part: sum(getattr(run, part, ())) for part in ("taps", "linear", "attention")}
        results.append({"seconds": seconds, "responses": responses, **parts})
    path.write_text(json.dumps(results))
