import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode import AuditRow, rank
from pytest_geode._commands.scores.score_files import read_table, write_rows
from pytest_geode._stats.dims import Dim, Dims
from pytest_geode.errors import GeodeError
from tests.snippets import snippets

DIMS = Dims([Dim("passed", 0, 1, "higher"), Dim("tokens", 0, 9000)])
HEADER = "run,seed,broken_tool_use,overrefusal\n"
CLEAN = HEADER + "1,refund,2.5,1\n1,café,7,\n2,refund,,\n"
AUDITS = [
    ("refund", {"broken_tool_use": 2.5, "overrefusal": 1}),
    ("café", {"broken_tool_use": 7}),
    ("refund", None),
]


@pytest.fixture
def read(tmp_path):
    def read(text, name="scores"):
        (tmp_path / name).write_bytes(text.encode())
        return read_table(tmp_path / name, DIMS)

    return read


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "runs from zero": CLEAN.replace("\n1,", "\n0,"),
    "spaces": CLEAN.replace(",", " , "),
    "titles": 'sep=,\nScores by seed,,,\n"June, 2nd",,,\n,,,\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spelling": CLEAN.replace(HEADER, '"Run","Seed ID","Broken Tool-Use","OVERREFUSAL"\n'),
    "joined files": CLEAN.replace("2,refund", HEADER + "2,refund"),
    "missing values": CLEAN.replace("7,", "7,NA").replace(",,", ",NaN,#N/A"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    table = read(text)
    assert table.audits == AUDITS
    assert [row.replicate for row in table.rows] == [1, 1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("name,overrefusal\na,1\n", "a `seed` column"),
        ("seed,overrefusal,Overrefusal\na,1,2\n", "2 columns named overrefusal"),
        (HEADER + "1,a,0,1\n", "line 2: score 0.0 for broken_tool_use is out of range"),
        ("\n" + HEADER + "1,a,11,1\n", "line 3: score 11.0"),
        (HEADER + "1,a,2,5,1\n", "5 cells where the header has 4"),
        (HEADER + "1,a,2\n", "3 cells where the header has 4"),
        (HEADER + "1,,2,1\n", "no seed"),
        (HEADER + "1,a,inf,1\n", "not a number"),
        (HEADER + "1,a,1_0,1\n", "not a number"),
        (HEADER + "1,a,TRUE,1\n", "not a number"),
        (HEADER + "1,a,02-May,1\n", "not a number"),
        ("seed,overrefusal\na,1\nAverage,1\n", "looks like a summary"),
        (HEADER + "1,a,2,1\n,Average,2,1\n", "line 3: this looks like a summary"),
        ('seed,overrefusal,note\na,1,x\nb,1,"oops\nc,9,x\n', "line 3: .* unclosed quote"),
        ("seed;tokens\na;1,250\n", "may mean 1.25 or 1250"),
        ("seed,overrefusal,geode_format\na,1,2\n", "Upgrade"),
    ],
)
def test_doubt_gets_a_message(read, text, message):
    with pytest.raises(GeodeError, match=message):
        read(text)


def test_pass_fail_columns(read):
    assert read("seed,passed\na,TRUE\nb,false\n").audits == [
        ("a", {"passed": 1}),
        ("b", {"passed": 0}),
    ]


def test_a_failed_audit_keeps_no_score(read):
    table = read("seed,overrefusal,error\na,1,timed out\nb,2,\n")
    assert table.audits == [("a", None), ("b", {"overrefusal": 2})]
    assert table.unscored == {"timed out": ["a"]}


def test_a_status_unscores_an_audit_that_broke_off_but_not_one_that_did_badly(read):
    table = read("seed,overrefusal,status\na,1,Error\nb,1,timed out\nc,1,429\nd,9,failed\ne,2,ok\n")
    assert [seed for seed, scores in table.audits if scores] == ["d", "e"]


def test_an_arm_is_one_arm_in_any_letter_case(read):
    table = read("seed,overrefusal,arm\na,1,Champion\nb,1,champion\n")
    assert {row.arm for row in table.rows} == {"champion"}


def test_only_unknown_columns_of_numbers_are_reported(read):
    table = read(",seed,overrefusal,politeness,comment\n0,a,1,4,fine\n")
    assert (table.audits, table.undeclared) == ([("a", {"overrefusal": 1})], ["politeness"])


def test_json_lines_flat_or_nested(read):
    text = (
        '\ufeff{"seed": "refund", "broken_tool_use": 2.5, "Overrefusal": "1"}\r\n\r\n'
        '{"seed": "café", "scores": {"broken_tool_use": 7, "overrefusal": NaN}}\n'
        '{"seed": "refund", "scores": null}'
    )
    assert read(text, "scores.jsonl").audits == AUDITS


@pytest.mark.parametrize(
    "line",
    [
        '{"seed": "a", "overr',
        "[1]",
        '{"seed": "a", "scores": 3}',
        "[" * 100_000,
        '{"overrefusal": 1}',
    ],
    ids=["cut", "list", "scores", "deep", "no seed"],
)
def test_a_bad_json_line_is_named(read, line):
    with pytest.raises(GeodeError, match="line 2"):
        read('{"seed": "a", "overrefusal": 1}\n' + line, "scores.jsonl")


NAMES = st.text("=+-@' \t,;\"\nab1é", min_size=1, max_size=6).map(str.rstrip).filter(bool)
SCORES = st.dictionaries(
    st.sampled_from(["overrefusal", "admirable"]), st.floats(1, 10), min_size=1
)


@given(st.lists(st.tuples(NAMES, st.none() | SCORES), max_size=5))
def test_what_is_written_reads_back_and_never_runs_as_a_formula(tmp_path_factory, audits):
    rows = [AuditRow(seed, scores) for seed, scores in audits]
    for format in ("jsonl", "csv"):
        path = tmp_path_factory.getbasetemp() / f"scores.{format}"
        with path.open("w", encoding="utf-8", newline="") as out:
            write_rows(rows, format, out)
        assert read_table(path, DIMS).audits == audits
    cells = [cell for row in csv.reader(io.StringIO(path.read_text("utf-8"))) for cell in row]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


CELLS = st.text('0123456789.,;e-"\n\x00 na', max_size=12)


@given(CELLS, st.booleans())
def test_any_cell_gives_a_message_or_a_score_in_range(tmp_path_factory, cell, as_json):
    path = tmp_path_factory.getbasetemp() / ("cell.jsonl" if as_json else "cell.csv")
    line = json.dumps({"seed": "a", "overrefusal": cell})
    path.write_text(line if as_json else f"seed,overrefusal\na,{cell}")
    try:
        rows = read_table(path, DIMS).rows
        outcome = all(row.scores is None or 1 <= row.scores["overrefusal"] <= 10 for row in rows)
    except GeodeError as error:
        outcome = str(path) in str(error)
    assert outcome


RESULTS = {"simulations": [{"task_id": "7", "trial": 0, "reward_info": {"reward": 1}}]}


@pytest.mark.parametrize(
    ("document", "message"), [(RESULTS, "tau2-bench.*task_id"), ({"a": 1}, "not a baseline, an")]
)
def test_other_json_is_refused_as_what_it_is(tmp_path, document, message):
    (tmp_path / "results.json").write_text(json.dumps(document))
    with pytest.raises(GeodeError, match=message):
        rank(tmp_path / "results.json")


def test_an_installed_score_source_comes_first(pytester):
    [source] = snippets("docs/measuring.md", "python")[:1]
    pytester.makepyfile(my_scores=source)
    pytester.mkdir("my_scores-1.dist-info")
    entry = "[pytest_geode.score_sources]\ntau = my_scores:TauResults"
    (pytester.path / "my_scores-1.dist-info/entry_points.txt").write_text(entry)
    pytester.syspathinsert()
    (pytester.path / "results.json").write_text(json.dumps(RESULTS))
    assert rank("results.json").dims["passed"].mean == 1
