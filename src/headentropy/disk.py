"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO

from headentropy.records import HeadEntropyError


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
            f"cannot write {path}: {error.strerror or error}. What was saved before is intact: "
            "mend that, and run the same command again"
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, lambda file: file.write(text.encode()))
