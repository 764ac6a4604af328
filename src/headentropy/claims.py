"""Lets many workers write one run folder: with the same settings, and never the same question.

All of it rests on file locks, which the system drops when a process is killed.
"""

import fcntl
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from headentropy.disk import write_text
from headentropy.records import HeadEntropyError
from headentropy.shards import Shard
from headentropy.store import FORMAT_VERSION, MANIFEST, Run, part_ids, stored_ids


@contextmanager
def claim(folder: Path, shard: Shard, rows: int, **manifest: Any) -> Iterator[Run]:
    """Become the shard's only writer, and get the run as it stands.

    The complete run has the first `rows` questions, or more if it has got further already.
    A run that has begun keeps its manifest, and refuses other `settings`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _alone(folder):
        others = _workers(folder)
        for other in filter(shard.overlaps, others):
            raise HeadEntropyError(
                f"another process is writing shard {other} of {folder}, which overlaps this "
                f"one's {shard}. Give each worker its own --shard I/N, with the same N"
            )
        if others or any(folder.glob("*.parquet")):
            run = Run(folder)
            _check_settings(run, manifest["settings"])
            manifest = run.manifest
            reached = manifest["rows"] if others else int(run.array("index").max()) + 1
            rows = max(rows, reached)
        if not others:
            _tidy(folder)
        _write(folder, {"format_version": FORMAT_VERSION, **manifest, "rows": rows})
        own = _locked(folder / f".worker-{shard.index}-{shard.count}", fcntl.LOCK_EX)
    try:
        yield Run(folder)
    finally:
        with _alone(folder):
            own.close()
            if not _workers(folder) and not any(folder.glob("*.parquet")):
                (folder / MANIFEST).unlink()  # a model that could not run leaves no run


def record(folder: Path, **facts: Any) -> None:
    """Add to the manifest what is known only once the model has loaded."""
    with _alone(folder):
        _write(folder, facts | Run(folder).manifest)


def _tidy(folder: Path) -> None:
    """Remove half-written files, and the added features of answers that will be made again."""
    for partial in folder.rglob(".*.partial"):
        partial.unlink()
    added = list(folder.glob("*/*.parquet"))
    answered = stored_ids(folder) if added else set()
    for part in added:
        if not answered.issuperset(part_ids([part])):
            part.unlink()


def _write(folder: Path, manifest: Mapping[str, Any]) -> None:
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def _check_settings(run: Run, settings: Mapping[str, Any]) -> None:
    changed = [
        f"  {name}: stored {run.settings.get(name)!r:.100}, asked {value!r:.100}"
        for name, value in settings.items()
        if run.settings.get(name) != value
    ]
    if changed:
        advice = "Restore these settings, or keep both runs by giving this one a --name."
        raise HeadEntropyError(
            "\n".join([f"{run.folder} was made with other settings:", *changed, advice])
        )


def _alone(folder: Path) -> IO[str]:
    return _locked(folder / ".lock", fcntl.LOCK_EX)


def _locked(path: Path, mode: int) -> IO[str]:
    file = path.open("a")
    try:
        fcntl.flock(file, mode)
    except OSError:
        file.close()
        raise
    return file


def _workers(folder: Path) -> list[Shard]:
    """Those that are alive. The marks of the others are removed."""
    alive = []
    for path in folder.glob(".worker-*"):
        try:
            _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB).close()
            path.unlink()
        except BlockingIOError:
            alive.append(Shard(*map(int, path.name.split("-")[1:])))
    return alive
