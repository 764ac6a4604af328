"""A run folder: a manifest, and Parquet parts that appear whole or not at all."""

import json
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from headentropy.columns import COLUMNS, Columns, Rows
from headentropy.disk import write_atomically
from headentropy.records import HeadEntropyError

FORMAT_VERSION = 1
RUNS = Path("runs")
MANIFEST = "manifest.json"
PART_ROWS = 512


class Run(Columns):
    """The rows that a folder held when first read, in the order of their questions.

    Columns are read when asked for. Those that were added later lie in subfolders, joined by id.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.manifest = json.loads((folder / MANIFEST).read_bytes())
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

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        # `to_numpy` would import pandas, which doubles the time of `eval --list`.
        index = _read(self.parts, "index").to_pylist() if self.parts else []
        return np.unique(index, return_index=True)[1]

    def arrow(self, name: str) -> pa.Array:
        if not self.parts:
            return Rows([]).arrow(name)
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
    return part_ids(list(folder.glob("*.parquet")))


def part_ids(parts: list[Path]) -> set[str]:
    return set(_read(parts, "id").to_pylist()) if parts else set()


def find_runs(dataset: str = "*", model: str | None = None) -> list[Run]:
    folders = (path.parent for path in sorted(RUNS.glob(f"{dataset}/*/*/{MANIFEST}")))
    return [Run(folder) for folder in folders if model in (None, folder.parent.name)]


class Writer:
    """Saves rows as parts: often at first, less often in a long run, and always on the way out."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._begin()
        self.started = self.saved

    def __enter__(self) -> "Writer":
        self.folder.mkdir(exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.save()

    def add(self, row: Mapping[str, Any]) -> None:
        _, rows = self.part
        rows.append(row)
        now = time.monotonic()
        if len(rows) >= PART_ROWS or now - self.saved > min(2 + (now - self.started) / 20, 60):
            self.save()

    def save(self) -> None:
        """If a signal cuts this short, the next call writes the same part: no row stands twice."""
        path, rows = self.part
        if rows:
            table = pa.table({name: Rows(rows).arrow(name) for name in rows[0]})
            write_atomically(
                path,
                lambda file: pq.write_table(
                    table, file, use_dictionary=False, write_page_checksum=True
                ),
            )
        self._begin()

    def _begin(self) -> None:
        rows: list[Mapping[str, Any]] = []
        self.part = self.folder / f"part-{uuid.uuid4().hex[:16]}.parquet", rows
        self.saved = time.monotonic()
