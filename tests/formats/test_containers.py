"""What holds the records, for both imports: gzip, Parquet, folders, wildcards, bare tables and nested lists."""

import datetime
import decimal
import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest
from support import counts

from evalwright.core.errors import Refusal
from evalwright.core.notices import collect_warnings
from evalwright.engine.imports.source import ImportSource
from evalwright.formats.fields import parsed_literal
from evalwright.formats.readers import compressed
from evalwright.formats.readers.records import read_records
from evalwright.host.project import Project

RECORDS = [
    {"input": "Où?", "expected": "007", "output": "007"},
    {"input": "When?", "expected": "now", "output": "later"},
]
LINES = [json.dumps(record).encode() + b"\n" for record in RECORDS]
ROWS = "Où?,007,007\nWhen?,now,later\n"
BY_NUMBER = {"input": "0", "expected": "1"}


def parquet(records):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), sink)
    return sink.getvalue().to_pybytes()


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


async def test_every_container_gives_the_same_tests_and_trials(user):
    nested = {"export": {"sets": [{"qa": RECORDS}]}}
    files = {
        "a.jsonl.gz": gzip.compress(LINES[0]) + gzip.compress(LINES[1]),
        "b.csv.gz": gzip.compress(f"input,expected,output\n{ROWS}".encode("utf-16")),
        "c.yaml.gz": gzip.compress(json.dumps(RECORDS).encode()),
        "d.parquet": parquet(RECORDS),
        "e/1.jsonl": LINES[0],
        "e/deep/2.json.gz": gzip.compress(LINES[1]),
        "e/README.md": "Not records",
        "e/empty.jsonl": "",
        "e/.hidden.json": "{",
        "f/test-1.log": LINES[0],
        "f/test-2.log": LINES[1],
        "f/train.log": "{",
        "g.csv": ROWS,
        "h.json": json.dumps(nested, indent=1),
        "i.jsonl": "\n".join(json.dumps({"batch": [record]}) for record in RECORDS),
        "j.json": json.dumps({key: {str(n): row[key] for n, row in enumerate(RECORDS)} for key in RECORDS[0]}),
        "k.json": json.dumps({key: [row[key] for row in RECORDS] for key in RECORDS[0]}),
        "l.csv": f"input,expected,output\n{ROWS}Total,,2\nAverage,,50%\n",
    }
    put(user.root, files)
    sources = {
        "a": {"path": "a.jsonl.gz"},
        "b": {"path": "b.csv.gz"},
        "c": {"path": "c.yaml.gz"},
        "d": {"path": "d.parquet"},
        "e": {"path": "e"},
        "f": {"path": "f/test-*"},
        "g": {"path": "g.csv", "header": False, "mapping": BY_NUMBER},
        "h": {"path": "h.json", "records": "export.sets.0.qa"},
        "i": {"path": "i.jsonl", "records": "batch"},
        "j": {"path": "j.json"},
        "k": {"path": "k.json"},
        "l": {"path": "l.csv"},
    }
    for suite, source in sources.items():
        await user.import_tests(**source)
        tests = (await user.list_tests(suite=suite, compact=False))["items"]
        assert sorted((test["input"], test["expected"]) for test in tests) == [("Où?", "007"), ("When?", "now")], suite
        if "mapping" in source:
            source["mapping"] = BY_NUMBER | {"output": "2"}
        run = await user.import_run(agent="old", graders=[{"type": "equals"}], wait_s=60, **source)
        assert counts(run) == {"passed": 1, "failed": 1}, suite


async def test_a_warning_about_a_folder_names_its_files(user):
    table = f"input,expected,output\n{ROWS}"
    put(user.root, {"a/1.csv": f"Title\n{table}", "a/2.csv": f"{table}mean,0,0\n", "a/3.csv": f"Title\n{table}"})
    tests = await user.import_tests(path="a")
    run = await user.import_run(path="a", agent="old", wait_s=60)
    for reply in (tests, run):
        assert "a/1.csv, a/3.csv: The header is at line 2. Skipped 1 row above it." in reply["warnings"]
    assert tests["created"] == 3


async def test_a_source_is_large_by_the_unpacked_size_of_all_its_files(root):
    lines = LINES[0] * 5_000
    put(root, {"a/1.jsonl": lines, "a/2.jsonl": lines, "b.jsonl.gz": gzip.compress(lines * 2)})
    for path, is_large in {"a/1.jsonl": False, "a": True, "a/*": True, "b.jsonl.gz": True, "none": False}.items():
        assert await ImportSource(path, None, {}, None, None).is_large(Project.at(root)) is is_large, path


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("[\"It's\" 'a, b'\n 'array(']", ["It's", "a, b", "array("]),
        ("[ 1 -2 1.5e-03]", [1, -2, 0.0015]),
        ("[{'a': array(['x', 'y'], dtype=object)}\n {'a': None}]", [{"a": ["x", "y"]}, {"a": None}]),
        ("{'a': ('\\'', True), 'b': [[1 2] [3 4]]}", {"a": ["'", True], "b": [[1, 2], [3, 4]]}),
        ("[1 2 ... 9]", "[1 2 ... 9]"),
        ("[1] and [2]", "[1] and [2]"),
        ("[1] [2]", "[1] [2]"),
        ("[1 + 2]", "[1 + 2]"),
        ("[1 - 2]", "[1 - 2]"),
    ],
)
def test_a_cell_may_hold_a_list_as_python_or_numpy_prints_it(cell, value):
    assert parsed_literal(cell) == value


async def test_refusals_name_the_cause_and_store_nothing(user, tmp_path_factory):
    files = {
        "cut.jsonl.gz": gzip.compress(b"".join(LINES) * 50)[:-12],
        "cut.parquet": parquet(RECORDS)[:-20],
        "packed.parquet.gz": gzip.compress(parquet(RECORDS)),
        "mixed/1.jsonl": LINES[0],
        "mixed/2.jsonl": LINES[1] + b"{oops}\n",
        "notes/README.md": "Not records",
        "doc.json": json.dumps({"export": {"qa": RECORDS, "title": "QA"}}),
        "rows.csv": ROWS + "a,b,c,d\n",
        "one.csv": "Which is a fruit?,pear\n",
        "fenced.csv": "```csv\ninput,expected\n2+2?,4\n```\n",
        "fenced.json": '```json\n[{"input": "2+2?"}]\n```\n',
        "linked/1.jsonl": LINES[0],
    }
    put(user.root, files)
    outside = tmp_path_factory.mktemp("outside") / "2.jsonl"
    outside.write_bytes(LINES[1])
    (user.root / "linked/2.jsonl").symlink_to(outside)
    refusals = [
        ({"path": "cut.jsonl.gz"}, "damaged or cut short"),
        ({"path": "cut.parquet"}, "not a readable Parquet file"),
        ({"path": "packed.parquet.gz"}, "Unpack it first"),
        ({"path": "mixed"}, "mixed/2.jsonl: line 2"),
        ({"path": "notes"}, "no file that ends in .csv"),
        ({"path": "notes/*.csv"}, "no file matches"),
        ({"path": "linked"}, "outside the project root"),
        ({"path": "doc.json", "records": "export.title"}, 'Lists of objects: "export.qa"'),
        ({"path": "doc.json", "header": False}, "header: false applies only to CSV"),
        ({"path": "rows.csv", "records": "qa"}, "records applies only to JSON and YAML"),
        ({"path": "rows.csv", "header": False, "mapping": BY_NUMBER}, "line 3 has 4 cells, but the first row"),
        ({"path": "one.csv"}, "header: false"),
        ({"path": "fenced.csv"}, 'Markdown code fence "```csv"'),
        ({"path": "fenced.json"}, 'Markdown code fence "```json"'),
    ]
    for arguments, cause in refusals:
        assert cause in await user.refused("import_tests", **arguments), arguments
    assert not (await user.list_tests()).get("items")


@pytest.mark.parametrize("name", ["big.jsonl.gz", "big.parquet"])
def test_the_unpacked_size_is_limited(tmp_path, monkeypatch, name):
    monkeypatch.setattr(compressed, "MAX_UNPACKED_BYTES", 50_000)
    put(tmp_path, {"big.jsonl.gz": gzip.compress(LINES[0] * 2_000), "big.parquet": parquet(RECORDS * 1_000)})
    assert (tmp_path / name).stat().st_size < 5_000
    with pytest.raises(Refusal, match="unpacks to more than"):
        list(read_records(tmp_path / name, None))


def test_parquet_values_become_json_values(tmp_path):
    row = {
        "day": datetime.date(2024, 1, 31),
        "price": decimal.Decimal("1.50"),
        "score": float("nan"),
        "nested": {"ids": [1, 2], "text": b"caf\xc3\xa9", "image": b"\x89PNG"},
    }
    put(tmp_path, {"t.parquet": parquet([row])})
    with collect_warnings() as warnings:
        [record] = read_records(tmp_path / "t.parquet", None)
    nested = {"ids": [1, 2], "text": "café", "image": None}
    assert record.fields == {"day": "2024-01-31", "price": "1.50", "score": None, "nested": nested}
    assert [warning.code for warning in warnings] == ["binary_values"]
