import json

from pytest_geode._project.config import DatasetSettings
from pytest_geode._project.seeds import Seed, load_seeds
from pytest_geode._stats.dims import Dims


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
