"""Where tables lie, and their forms: CSV for programs, Markdown and LaTeX for readers."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from headentropy.disk import write_text
from headentropy.records import HeadEntropyError

DYNAMICS = "tables_dynamics"
_FOLDER = "tables_{}_trace_jacobian_answer"
_TEXT = ("model", "train", "test", "dataset", "setting", "before", "after", "checkpoint")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{mark: "\\" + mark for mark in "&%$#_{}"},
}


def table_folder(root: Path, dataset: str, model: str) -> Path:
    return root / _FOLDER.format(dataset) / model


def table_folders(root: Path) -> Iterator[tuple[str, Path]]:
    """Each folder that holds results, with its dataset."""
    before, after = _FOLDER.split("{}")
    for path in sorted(root.glob(f"{_FOLDER.format('*')}/*/results.csv")):
        yield path.parts[-3].removeprefix(before).removesuffix(after), path.parent


def read_csv(path: Path) -> pd.DataFrame:
    """Names stay text, also a model called NA or 007."""
    try:
        table = pd.read_csv(
            path, dtype=dict.fromkeys(_TEXT, str), keep_default_na=False, na_values=[""]
        )
        return table.fillna(dict.fromkeys(_TEXT, ""))
    except ValueError as error:
        raise HeadEntropyError(f"cannot read {path} ({error}); ./eval.sh writes it anew") from error


def read_results(root: Path) -> pd.DataFrame:
    """Every results.csv. Of a training-free row that several hold, the test's own table counts."""
    tables = []
    for dataset, folder in table_folders(root):
        table = read_csv(folder / "results.csv")
        if missing := {"method", "regime", "train", "test", "subset", "auroc"} - set(table):
            raise HeadEntropyError(
                f"{folder / 'results.csv'} has no column {min(missing)}; ./eval.sh writes it anew"
            )
        tables.append(table.assign(own=table["test"] == dataset))
    rows = pd.concat(tables, ignore_index=True).sort_values("own", ascending=False, kind="stable")
    return rows.drop_duplicates(["model", "method", "regime", "train", "test", "subset"])


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """An empty table removes the file, so that none outlives the results beside it."""
    if table.empty:
        path.unlink(missing_ok=True)
    else:
        write_text(path, table.to_csv(index=False, float_format="%.6g"))


def write_readable(stem: Path, sections: dict[str, pd.DataFrame]) -> None:
    """Tables of text, each under its caption, as Markdown and as booktabs LaTeX."""
    for suffix, form in ((".md", _markdown), (".tex", _latex)):
        write_text(stem.with_suffix(suffix), "\n".join(form(*item) for item in sections.items()))


def with_interval(value: float, low: float, high: float) -> str:
    return "undefined" if pd.isna(value) else f"{value:.3f} [{low:.3f}, {high:.3f}]"


def _cells(table: pd.DataFrame) -> list[list[str]]:
    return [[str(cell) for cell in row] for row in [table.columns, *table.to_numpy()]]


def markdown(table: pd.DataFrame) -> str:
    head, *rows = ("| " + " | ".join(map(_escape, row)) + " |" for row in _cells(table))
    return "\n".join([head, "|" + "---|" * table.shape[1], *rows, ""])


def _escape(text: str) -> str:
    return re.sub(r"[\\`*|<&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=\()", r"\\\g<0>", text)


def _markdown(caption: str, table: pd.DataFrame) -> str:
    return f"{_escape(caption)}\n\n{markdown(table)}"


def _latex(caption: str, table: pd.DataFrame) -> str:
    marks = str.maketrans(_LATEX)
    head, *rows = (" & ".join(c.translate(marks) for c in row) + r" \\" for row in _cells(table))
    return "\n".join(
        [
            r"\begin{table}",
            rf"\caption{{{caption.translate(marks)}}}",
            rf"\begin{{tabular}}{{{'l' * table.shape[1]}}}",
            *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )
