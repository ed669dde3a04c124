import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._project.baseline import load_baseline, make_baseline, save_baseline
from pytest_geode._project.records import AuditResult, Failure
from pytest_geode._stats.dims import Dims
from pytest_geode.errors import GeodeError

MODEL = {"api": "openai-chat", "model": "small", "omit": ("seed",)}
RULER = {"engine": "geode", "judge": "large"}


def result(score):
    if score is None:
        return AuditResult(failure=Failure(kind="judge", message="a private reply"))
    return AuditResult(scores={"overrefusal": score})


def made(seeds=None, target=MODEL):
    seeds = seeds or {"a": [2, None, 4], "b": [7, 7, 7.5]}
    results = {name: (f"digest-{name}", list(map(result, row))) for name, row in seeds.items()}
    return make_baseline(
        results, scaffold="f00", target=target, scoring_config=RULER, dims=Dims(), created=1.8e9
    )


@pytest.fixture
def path(tmp_path):
    save_baseline(made(), tmp_path / "baseline.json")
    return tmp_path / "baseline.json"


def test_every_replicate_is_kept_on_a_line_of_its_dim(path):
    assert '"overrefusal": [2, null, 4]' in path.read_text()
    assert "private" not in path.read_text()
    baseline = load_baseline(path)
    assert baseline.audits[1:3] == [("b", {"overrefusal": 7}), ("a", None)]
    assert (len(baseline.audits), baseline.means) == (6, {"overrefusal": 5.0833})
    assert f"{baseline.created:%Y-%m-%d}" == "2027-01-15"


ROWS = st.tuples(st.floats(1, 10), st.none() | st.floats(1, 10), st.floats(1, 10))


@given(st.dictionaries(st.text('a[]{}\n".0,é', min_size=1), ROWS, min_size=1, max_size=3))
def test_it_reads_back_as_it_was_written(tmp_path_factory, seeds):
    path = tmp_path_factory.mktemp("baseline") / "baseline.json"
    save_baseline(made(seeds), path)
    assert load_baseline(path) == made(seeds)


def test_windows_may_save_it(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_baseline(path) == made()


@pytest.mark.parametrize("scores", [[3], [3, None, None], [None, None]])
def test_one_replicate_is_refused(scores):
    with pytest.raises(GeodeError, match="at least 2 scored replicates"):
        made({"a": scores})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "format 2, newer than 1"),
        ('"version": 1,', "", "not a baseline"),
        ("[2, null, 4]", "[2, 4]", "does not list 3 scores"),
        ("[2, null, 4]", "[2, NaN, 4]", "finite"),
        ("[2, null, 4]", "[2, true, 4]", "valid number"),
        ("[2, null, 4]", "[2, null, null]", "seed a has 1"),
        ('  "means"', '<<<<<<< HEAD\n  "means"', "not valid JSON"),
    ],
)
def test_a_damaged_file_is_refused(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(GeodeError, match=message):
        load_baseline(path)


def test_everything_that_differs_is_named(path):
    baseline = load_baseline(path)
    baseline.check({"a": "digest-a"}, MODEL, RULER)
    with pytest.raises(GeodeError) as refused:
        baseline.check({"a": "edited", "c": "new"}, MODEL | {"model": "tiny"}, {"engine": "petri"})
    assert [line.strip() for line in str(refused.value).splitlines()[1:-1]] == [
        "seeds that it lacks: c",
        "seeds edited since: a",
        "target model: small against tiny",
        "engine: geode against petri",
        "judge: large against not set",
    ]


def test_an_agent_may_change_but_not_become_a_model():
    baseline = made(target={"api": "callable", "callable": "old:agent"})
    baseline.check({"a": "digest-a"}, {"api": "command", "command": ("new",)}, RULER)
    with pytest.raises(GeodeError, match="target api: callable against openai-chat"):
        baseline.check({"a": "digest-a"}, MODEL, RULER)


def test_a_key_in_a_url_stays_out_of_the_file():
    target = MODEL | {"base_url": "https://me:secret@example.com/v1?key=secret"}
    baseline = made(target=target)
    assert "secret" not in json.dumps(baseline.target)
    baseline.check({"a": "digest-a"}, target, RULER)
