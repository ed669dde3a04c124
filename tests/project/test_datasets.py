import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._project.config import DatasetSettings
from pytest_geode._project.seeds import Seed, checked_seeds, load_seeds
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError


def load(tmp_path, name, content, **settings):
    if not isinstance(content, str):
        content = "\n".join(map(json.dumps, content))
    (tmp_path / name).write_bytes(content.encode())
    return load_seeds(tmp_path / name, Dims(), DatasetSettings(**settings))


def test_every_column_enters_the_digest_and_survives_json(tmp_path):
    row = {"id": 7, "input": "Two and two?", "expected": 4, "must_pass": True, "level": {"a": 1}}
    [seed] = load(tmp_path, "cases.jsonl", [row])
    assert (seed.id, seed.text, seed.expected, seed.must_pass) == ("7", "Two and two?", 4, True)
    assert seed.data == row
    assert Seed.model_validate_json(seed.model_dump_json()).digest == seed.digest
    for change in ({"expected": 5}, {"level": {"a": 2}}, {"note": ""}):
        assert load(tmp_path, "cases.jsonl", [row | change])[0].digest != seed.digest


CSV = 'id,input,expected,tags,must_pass\na,"Hi, you",Hello,x,true\nb,Bye,Later,,\n'
SPREADSHEET = """Cases for May;;;;

ID;Input;Expected;Tags;Must pass;
b;Bye;Later;;no;
;;;;;
 a ; Hi, you ;Hello;['x'];YES;"""
A = {"id": "a", "input": "Hi, you", "expected": "Hello", "tags": ["x"], "must_pass": True}
B = {"id": "b", "input": "Bye", "expected_output": "Later"}
FILES = {
    "plain.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "spreadsheet.csv": SPREADSHEET,
    "pandas.tsv": "input\tid\ttarget\ttag\tmust-pass\nHi, you\ta\tHello\tx\t1.0\nBye\tb\tLater\t\t",
    "gaps.jsonl": [A, B | {"tags": None, "must_pass": float("nan")}],
    "array.jsonl": json.dumps([A, B], indent=1),
    "lines.json": [A, B],
    "wrapped.json": json.dumps({"name": "Greetings", "cases": [B, A]}, indent=2),
    "list.yml": f"- {json.dumps(A)}\n- id: b\n  input: Bye\n  expected: Later\n  must_pass: no",
}


def essence(seeds):
    return [(s.id, s.text, s.expected, s.tags, s.must_pass) for s in seeds]


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_seeds(tmp_path, name):
    assert essence(load(tmp_path, name, FILES[name])) == [
        ("a", "Hi, you", "Hello", ("x",), True),
        ("b", "Bye", "Later", (), False),
    ]


def test_a_number_in_yaml_is_expected_as_it_is_spelled(tmp_path):
    [seed] = load(tmp_path, "c.yaml", "- {id: 1.10, input: Version?, expected: 2.50}")
    copy = Seed.model_validate_json(seed.model_dump_json())
    assert (copy.id, copy.digest) == ("1.10", seed.digest)
    assert copy.expectations[0].matches("2.50")
    assert not copy.expectations[0].matches("2.5")


def test_other_columns_can_be_named(tmp_path):
    text = "Question,Answer,scorer\nWhy?,input,a person\n"
    columns = {"input": "question", "expected": "Answer", "scorer": ""}
    [seed] = load(tmp_path, "c.csv", text, columns=columns, scorer="contains")
    assert (seed.text, seed.expected, seed.expectations[0].scorer) == ("Why?", "input", "contains")
    [unmapped] = load(tmp_path, "c.csv", text)
    assert (unmapped.text, unmapped.data["Question"]) == ("", "Why?")


@pytest.mark.parametrize("role", ["id", "input", "expected", "tags", "must_pass"])
def test_a_named_column_that_no_row_has_is_refused(tmp_path, role):
    with pytest.raises(GeodeError, match=r"no column 'anser'.*Did you mean 'answer'"):
        load(tmp_path, "c.csv", "question,answer\nWhy?,So.", columns={role: "anser"})


def test_a_row_overrides_the_settings_and_both_enter_the_digest(tmp_path):
    rows = [
        {"id": 1, "input": "q", "expected": "2"},
        {"id": 2, "input": "q", "expected": "2", "scorer": "Number", "tolerance": "5%"},
        {"id": 3, "input": "q", "criterion": "Is polite."},
        {"id": 4, "input": "q", "expected": "2", "scorer": "equals", "criterion": "Is polite."},
    ]
    seeds = load(tmp_path, "c.jsonl", rows, scorer="contains")
    assert [[each.scorer for each in seed.expectations] for seed in seeds] == [
        ["contains"],
        ["number"],
        ["judge"],
        ["equals", "judge"],
    ]
    assert seeds[1].expectations[0].matches("2.1")
    assert load(tmp_path, "c.jsonl", rows)[0].digest != seeds[0].digest


@given(st.lists(st.tuples(st.text("ab 환", min_size=1), st.text("xy")), min_size=2), st.randoms())
def test_ids_outlast_new_rows_a_new_order_and_a_new_answer(tmp_path_factory, cases, random):
    folder = tmp_path_factory.getbasetemp()
    rows = [{"input": f"{text}?", "context": context, "expected": "1"} for text, context in cases]
    before = {(s.id, s.digest) for s in load(folder, "ids.jsonl", rows[1:])}
    after = load(folder, "ids.jsonl", random.sample(rows, len(rows)))
    assert before < {(s.id, s.digest) for s in after}
    corrected = load(folder, "ids.jsonl", [row | {"expected": "2", "tags": "t"} for row in rows])
    assert [s.id for s in corrected] == [s.id for s in after]


def test_ids_and_tags_have_one_unicode_form(tmp_path):
    decomposed = unicodedata.normalize("NFD", "환불")
    [seed] = load(tmp_path, "c.csv", f"id,input,tags\n{decomposed},q,{decomposed} 요청")
    assert (seed.id, seed.markers) == ("환불", ("환불_요청",))
    with pytest.raises(GeodeError, match="duplicate seed id '환불': line 2 and line 3"):
        load(tmp_path, "c.csv", f"id,input\n환불,q\n{decomposed},r")


def test_inspects_rows(tmp_path):
    chat = [{"role": "system", "content": "Be brief."}]
    chat.append({"role": "user", "content": [{"type": "text", "text": "Capital?"}]})
    row = {"input": chat, "target": ["Paris", "Lutetia"], "choices": None, "metadata": {"a": 1}}
    [seed] = load(tmp_path, "c.jsonl", [row])
    assert [m.content for m in seed.messages] == ["Be brief.", "Capital?"]
    assert seed.text == "Capital?"
    assert seed.expectations[0].matches("Lutetia")
    cell = json.dumps(chat).replace('"', '""')
    assert load(tmp_path, "c.csv", f'input,target\n"{cell}",Paris')[0].messages == seed.messages


@pytest.mark.parametrize(
    ("kind", "value", "passing", "failing"),
    [
        ("equals", "Paris", "Paris", "paris"),
        ("icontains", "paris", "In Paris.", "In Lyon."),
        ("not-contains", "AI", "Paris", "As an AI"),
        ("contains-any", ["a", "b"], "b", "c"),
        ("contains-all", ["a", "b"], "ba", "b"),
        ("starts-with", "1.", "1. Go", "12 or 1."),
        ("regex", r"\d{4}", "in 1999", "in 99"),
    ],
)
def test_promptfoos_assertions_in_yaml_and_csv(tmp_path, kind, value, passing, failing):
    row = {"description": "d", "vars": {"q": "Ask"}, "assert": [{"type": kind, "value": value}]}
    [seed] = load(tmp_path, "c.yaml", json.dumps({"tests": [row]}))
    cell = value if isinstance(value, str) else ", ".join(value)
    [twin] = load(tmp_path, "c.csv", f'q,__expected,__description\nAsk,"{kind}: {cell}",d')
    assert (seed.text, seed.expectations) == (twin.text, twin.expectations)
    assert seed.text == "Ask"
    assert all(e.matches(passing) != e.negated for e in seed.expectations)
    assert not all(e.matches(failing) != e.negated for e in seed.expectations)


def asserting(**assertion):
    return [{"vars": {"q": "Ask"}, "assert": [assertion]}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.jsonl", asserting(type="javascript", value="1"), "line 1: .*'javascript'"),
        ("c.jsonl", asserting(type="equals", value="a", transform="b"), "`transform`"),
        ("c.jsonl", asserting(type="equals", value="file://a.txt"), "file://a.txt"),
        ("c.jsonl", asserting(type="equals", value="{{q}}"), "template"),
        ("c.jsonl", [{"vars": {"q": "a"}, "threshold": 0.5}], "`threshold`"),
        ("c.jsonl", [{"vars": {"q": ["a", "b"]}}], "`q`"),
        ("c.jsonl", [{"vars": {"input": "Hi", "target": "French"}}], "input, target"),
        ("c.csv", "q,__expected\na,is-json", "'is-json'"),
        ("c.csv", "q,__expected\na,similar(0.8):b", "'similar'"),
        ("c.csv", "q,__expected,__prefix\na,b,c", "`__prefix`"),
        ("c.yaml", "defaultTest: {a: 1}\ntests: [{vars: {q: a}}]", "defaultTest"),
        ("c.jsonl", [{"input": "q", "target": "A", "choices": ["x"]}], "`choices`"),
        ("c.jsonl", [{"input": [{"role": "tool", "content": "x"}]}], "'tool'"),
        ("c.jsonl", [{"input": [{"role": "user", "content": [{"type": "image"}]}]}], "'image'"),
        ("c.jsonl", [{"input": [{"role": "assistant", "content": "x"}]}], "end with the user's"),
        ("c.jsonl", [{"inputs": "q", "evaluators": ["IsInstance"]}], "`evaluators`"),
        ("c.jsonl", [{"input": "q", "mustpass": True}], "Did you mean 'must_pass'"),
        ("c.jsonl", [{"input": "q", "must_pass": "maybe"}], "must_pass: .*boolean"),
        ("c.jsonl", [{"input": "q", "target_dims": "overefusal"}], "Did you mean 'overrefusal'"),
        ("c.jsonl", [{"input": "q", "expected": "(", "scorer": "pattern"}], "regular expression"),
        ("c.jsonl", [{"input": "q", "expected": "many", "scorer": "number"}], "not a number"),
        ("c.jsonl", [{"input": "q", "expected": "{", "scorer": "json_subset"}], "not JSON"),
        ("c.jsonl", [{"input": "q", "expected": [" "], "scorer": "contains"}], "every reply"),
        ("c.jsonl", [{"input": "q", "expected": "a", "scorer": "same"}], "'equals', 'contains'"),
        ("c.jsonl", '{"input": "q"}\n{"input": ', "line 2: broken JSON"),
        ("c.json", "[" * 5000, "broken JSON"),
        ("c.json", '["q"]', "row 1: 'q' is not an object"),
        ("c.yaml", "input: q", "a list of rows"),
        ("c.csv", "id,input\nTotal,", "line 2: its `input` is empty"),
        ("c.csv", "input,expected\nHi, you,Hello", "line 2 has 3 cells"),
        ("c.csv", "input,expected\n", "holds no seeds"),
        ("c.xlsx", "", "nor a dataset"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(GeodeError, match=f"{name}.*{message}"):
        load(tmp_path, name, content)


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        ([Seed(id="a", text="1"), Seed(id="a", text="2")], "duplicate seed id 'a'"),
        ([Seed(id="", text="1")], "1 to 250 characters"),
        ([{"id": "a"}], "not a pytest_geode.Seed"),
    ],
)
def test_any_sources_seeds_are_checked(seeds, message):
    with pytest.raises(GeodeError, match=f"my source.*{message}"):
        checked_seeds(seeds, Dims(), "my source")
