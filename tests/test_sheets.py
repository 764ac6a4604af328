"""Users' own files, as people save them."""

import csv
import io
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

from headentropy.records import HeadEntropyError
from headentropy.sheets import reading, roles, writing

CLEAN = 'question,references,id\n"Who, then?","[""Bond"", ""007""]",007\nWhat is sodium?,NA,null\n'
ASKED = [("Who, then?", ("Bond", "007")), ("What is sodium?", ("NA",))]


def load(folder, content, name="a.csv", **named):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return roles.load(folder / name, named)


def asked(table):
    return [(question.text, question.references) for question in table.questions]


def separated(mark):
    csv.writer(out := io.StringIO(), delimiter=mark).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *map(separated, ";\t|"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("question,references", " Question ,REFERENCES"),
        'My "quiz, 2026\n\nQuestion\n' + CLEAN.replace("\n", "\n,,\n\n"),
        "sep=;\n" + separated(";"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace('""', "'"),  # a list as pandas saves it
    ],
)
def test_a_csv_file_as_people_save_it_gives_the_clean_result(tmp_path, content):
    table = load(tmp_path, content)
    assert asked(table) == ASKED
    assert [row["id"] for row in table.sheet.rows] == ["007", "null"]


def test_a_single_column_keeps_its_commas(tmp_path):
    assert asked(load(tmp_path, 'question\nWho, then?\n"Why, now?"\n')) == [
        ("Who, then?", ()),
        ("Why, now?", ()),
    ]


@pytest.mark.parametrize("kind", reading.KINDS)
def test_any_text_survives_every_form(tmp_path, kind):
    rng = np.random.default_rng(0)
    parts = [*"=+-@'\",;|\t\n\r é東\x1b", "NA", "007", "1e3", "_x000A_", "null"]
    rows = [
        {"question": f"q{n}", "=note": "".join(rng.choice(parts, rng.integers(1, 5))) + "x"}
        for n in range(200)
    ]
    sheet = reading.Sheet(path := tmp_path / f"a{kind}", ["question", "=note"], rows, [], {})
    path.write_bytes(writing.encode(sheet, path))
    assert reading.read(path, "question").rows == rows


def test_no_text_becomes_a_formula(tmp_path):
    sheet = load(tmp_path, "question,n\n=1+1,-2.5\n@SUM(A1),+3\n-2+3,-1e-05\n").sheet
    assert writing.encode(sheet, tmp_path / "b.csv").decode().split()[1:] == [
        "'=1+1,-2.5",
        "'@SUM(A1),+3",
        "'-2+3,-1e-05",
    ]
    page = openpyxl.load_workbook(io.BytesIO(writing.encode(sheet, tmp_path / "b.xlsx"))).active
    assert (page["A2"].value, page["A2"].data_type) == ("=1+1", "s")
    with pytest.raises(HeadEntropyError, match="xlsx cell holds"):
        writing.encode(replace(sheet, rows=[{"question": "x" * 40_000}]), tmp_path / "b.xlsx")


def test_tables_from_pandas_are_read_and_keep_their_types(tmp_path):
    frame = pd.DataFrame({"question": ["When?", "Who?"], "references": [1984, None]})
    frame.to_json(tmp_path / "a.json")
    frame.to_json(tmp_path / "b.json", orient="table")
    frame.assign(n=np.int8(1)).to_parquet(tmp_path / "c.parquet")
    with pd.ExcelWriter(tmp_path / "d.xlsx") as book:
        pd.DataFrame({"notes": ["first sheet"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Quiz", startrow=3, startcol=1)
    for path in sorted(tmp_path.iterdir()):
        assert asked(roles.load(path, {})) == [("When?", ("1984",)), ("Who?", ())]
    path = tmp_path / "c.parquet"
    again = io.BytesIO(writing.encode(reading.read(path, "question"), path))
    assert pd.read_parquet(again).equals(pd.read_parquet(path))


def test_a_cell_that_says_question_is_no_header(tmp_path):
    frame = pd.DataFrame({"question": ["Who?", "When?"], "kind": ["riddle", "question"]})
    frame.to_excel(tmp_path / "a.xlsx")
    assert asked(roles.load(tmp_path / "a.xlsx", {})) == [("Who?", ()), ("When?", ())]


def test_flags_name_other_columns(tmp_path):
    table = load(tmp_path, "Prompt,answer\nWho?,Bond\n", question="prompt", references="answer")
    assert asked(table) == [("Who?", ("Bond",))] and table.questions[0].answer is None


def test_labels_are_read_as_people_type_them(tmp_path):
    cells = ["TRUE", "Yes", "1.0", " no ", "0", "Wrong", ""]
    table = load(tmp_path, "question,answer,correct\n" + "".join(f"q,a,{c}\n" for c in cells))
    assert [q.correct for q in table.questions] == [True] * 3 + [False] * 3 + [None]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "prompt,answer\nq,a\n", "no column 'question'"),
        ("a.csv", "question,answer\n", "no rows"),
        ("a.csv", "question,answer\nWho, then?,Bond\n", "line 2: 3 cells under a header of 2"),
        ("a.csv", 'question,answer\nq,a\n"Who,Bond\nq,a\n', "line 3: a quotation mark"),
        ("a.csv", "question,Question\nq,a\n", "choose one with --question-column"),
        ("a.csv", "question,a,a\nq,1,2\n", "two columns called 'a'"),
        ("a.csv", "question,answer,correct\nq,a,maybe\n", "line 2, correct: 'maybe' is no label"),
        ("a.csv", "question,correct\nq,1\n", "not the answers that they judge"),
        ("a.csv", "question,references\nq,['a' 'b']\n", "write a list as JSON"),
        ("a.csv", "question\nOù?\n".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"question": "q"}\n{"question": \n', "line 2: not one JSON object"),
        ("a.jsonl", '{"question": {"text": "q"}}\n', "line 1, question: expected text"),
        ("a.json", '{"question": "q"}\n{"question": "r"}\n', "belongs in a .jsonl file"),
        ("a.json", '["q"]', "item 1: not an object"),
        ("a.parquet", "question\nq\n", "cannot read"),
        ("a.xlsx", "question\nq\n", "not a readable xlsx"),
        ("a.xls", "", "must end in one of"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, name, content, cause):
    with pytest.raises(HeadEntropyError) as error:
        load(tmp_path, content, name)
    assert cause in str(error.value)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_ROWS", 1)
    with pytest.raises(HeadEntropyError, match="over the limit"):
        load(tmp_path, CLEAN)
