"""A run folder: a manifest, and Parquet parts that appear whole or not at all."""

import fcntl
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from headentropy.records import HeadEntropyError

FORMAT_VERSION = 1
RUNS = Path("runs")
MANIFEST = "manifest.json"
PART_ROWS = 512

_TEXT, _TEXTS, _IDS = pa.string(), pa.list_(pa.string()), pa.list_(pa.int32())
COLUMNS = {
    "id": _TEXT,
    "index": pa.int32(),
    "question": _TEXT,
    "options": _TEXTS,
    "references": _TEXTS,
    "response": _TEXT,
    "answer": _TEXT,
    "correct": pa.bool_(),
    "finished": pa.bool_(),
    "stopped": pa.bool_(),
    "parsed": pa.bool_(),
    "certainty": pa.float32(),
    "problem": _TEXT,
    "prompt_ids": _IDS,
    "response_ids": _IDS,
    **{
        f"{s}_{end}": pa.int32() for s in ("question", "answer", "text") for end in ("start", "end")
    },
}
FEATURE = pa.list_(pa.float32())  # the type of every other column


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise HeadEntropyError(
            f"cannot write {path}: {error.strerror or error}. What was saved before is intact, "
            "and the same command goes on from there"
        ) from error
    finally:
        partial.unlink(missing_ok=True)


class Run:
    """The rows that a folder held when first read, in the order of their questions.

    Columns are read when asked for. Those that were added later lie in subfolders, joined by id.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
            version, self.settings = self.manifest["format_version"], self.manifest["settings"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise HeadEntropyError(f"cannot read {folder / MANIFEST}: {error}") from error
        if version != FORMAT_VERSION:
            raise HeadEntropyError(
                f"{folder} has format {version} and this release reads {FORMAT_VERSION}: upgrade"
            )
        self.dataset, self.model, self.split = folder.parts[-3:]
        self.parts = sorted(folder.glob("*.parquet"))
        self._added: dict[str, list[Path]] = {}
        for part in sorted(folder.glob("*/*.parquet")):
            self._added.setdefault(part.parent.name, []).append(part)

    def __len__(self) -> int:
        return len(self._order)

    @cached_property
    def columns(self) -> dict[str, list[Path]]:
        """The columns that every row has, each with the parts that hold it."""
        columns = dict.fromkeys(_names(self.parts), self.parts)
        for name in self._added.keys() - self.unfinished_features():
            columns = dict.fromkeys(_names(self._added[name]), self._added[name]) | columns
        return columns

    def unfinished_features(self) -> list[str]:
        """Those that were added to only some of the rows."""
        return [n for n in self._added if set(self.column("id")) - stored_ids(self.folder / n)]

    def column(self, name: str) -> list[Any]:
        return list(self._array(name).to_pylist()) if self.parts else []

    def array(self, name: str) -> NDArray[Any]:
        return np.asarray(self._array(name).to_numpy(zero_copy_only=False))

    def lengths(self, name: str) -> NDArray[Any]:
        return np.asarray(self._array(name).value_lengths().to_numpy())

    def matrix(self, name: str) -> NDArray[np.float32]:
        """[n, D] from a feature column, with NaN for a null."""
        lists = self._array(name)
        present = lists.is_valid().to_numpy(zero_copy_only=False)
        values = lists.flatten().to_numpy()
        matrix = np.full(
            (len(lists), len(values) // max(present.sum(), 1) or 1), np.nan, np.float32
        )
        matrix[present] = values.reshape(-1, matrix.shape[1])
        return matrix

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        index = _read(self.parts, "index").to_numpy() if self.parts else []
        return np.unique(index, return_index=True)[1]

    def _array(self, name: str) -> pa.Array:
        parts = self.parts if name in COLUMNS else self.columns[name]
        if parts is self.parts:
            return _read(parts, name).take(self._order)
        place = {key: i for i, key in enumerate(_read(parts, "id").to_pylist())}
        return _read(parts, name).take([place[key] for key in self.column("id")])


@contextmanager
def _opened(part: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(part, page_checksum_verification=True) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise HeadEntropyError(
            f"{part} is damaged ({error}). Delete it, and generating again will redo its rows"
        ) from error


def _names(parts: list[Path]) -> list[str]:
    for part in parts:
        with _opened(part) as file:
            return list(file.schema_arrow.names)
    return []


def _read(parts: list[Path], name: str) -> pa.Array:
    chunks = []
    for part in parts:
        with _opened(part) as file:
            chunks += file.read([name])[name].chunks
    return pa.concat_arrays(chunks)


def stored_ids(folder: Path) -> set[str]:
    parts = list(folder.glob("*.parquet"))
    return set(_read(parts, "id").to_pylist()) if parts else set()


def find_runs(dataset: str = "*", model: str | None = None) -> list[Run]:
    folders = (path.parent for path in sorted(RUNS.glob(f"{dataset}/*/*/{MANIFEST}")))
    return [Run(folder) for folder in folders if model in (None, folder.parent.name)]


def check_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    """Refuse to mix rows that were made differently. A folder without rows has nothing to lose."""
    if not any(folder.glob("*.parquet")):
        return
    stored, settings = Run(folder).settings, json.loads(json.dumps(settings))
    changed = [
        f"  {name}: stored {stored.get(name)!r:.100}, asked {value!r:.100}"
        for name, value in settings.items()
        if stored.get(name) != value
    ]
    if changed:
        advice = "Restore these settings, or keep both runs by giving this one a --name."
        raise HeadEntropyError(
            "\n".join([f"{folder} was made with other settings:", *changed, advice])
        )


def write_manifest(folder: Path, settings: Mapping[str, Any], rows: int, **facts: Any) -> None:
    """`rows` is how many the complete run has. The `facts` of a run that has begun are kept."""
    manifest = {"format_version": FORMAT_VERSION, "settings": settings, **facts}
    if any(folder.glob("*.parquet")):
        manifest = Run(folder).manifest
    text = json.dumps(manifest | {"rows": rows}, indent=2) + "\n"
    write_atomically(folder / MANIFEST, lambda file: file.write(text.encode()))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One writer at a time. The system drops the lock of a process that is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HeadEntropyError(f"another process is writing {folder}") from None
        for partial in folder.rglob(".*.partial"):
            partial.unlink()
        yield


class Writer:
    """Saves rows as parts: often at first, less often in a long run, and always on the way out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows: list[Mapping[str, Any]] = []
        self.started = self.saved = time.monotonic()

    def __enter__(self) -> "Writer":
        self.folder.mkdir(exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.save()

    def add(self, row: Mapping[str, Any]) -> None:
        self.rows.append(row)
        now = time.monotonic()
        if len(self.rows) >= PART_ROWS or now - self.saved > min(2 + (now - self.started) / 20, 60):
            self.save()

    def save(self) -> None:
        rows, self.rows, self.saved = self.rows, [], time.monotonic()
        if rows:
            schema = pa.schema([(name, COLUMNS.get(name, FEATURE)) for name in rows[0]])
            table = pa.Table.from_pylist(rows, schema)
            write_atomically(
                self.folder / f"part-{uuid.uuid4().hex[:16]}.parquet",
                lambda file: pq.write_table(
                    table, file, use_dictionary=False, write_page_checksum=True
                ),
            )
