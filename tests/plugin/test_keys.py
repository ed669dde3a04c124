"""Keys reach no output, and only a variable that is no key starts a new comparison."""

import json
import os
import re

import pytest

from pytest_geode._project.redaction import is_key, redact
from pytest_geode._project.store import Store
from tests.sample_project import said

AGENT = "import dotenv, os, subprocess\ndef double(n):\n    {}\n"


@pytest.fixture
def key():
    return f"zq1x{os.urandom(12).hex()}"


def outputs(repository):
    repository.gate("--geode-html=r.html", "--geode-markdown=s.md", "--junitxml=j.xml", "-rA")
    written = [(repository.path / name).read_text() for name in ("r.html", "s.md", "j.xml")]
    return "".join([said(repository.result), repr(repository.stored), *written])


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("app/.env", "MAPS_KEY={}", "subprocess.getoutput('cat app/.env')"),
        ("app/llm.yaml", "maps:\n  token: {}", "open('app/llm.yaml').read()"),
        ("app/config.json", '{{"maps": {{"apiKeys": ["{}"]}}}}', "open('app/config.json').read()"),
        ("app/vars", "MAPS_KEY={}", "'='.join(*dotenv.dotenv_values('app/vars').items())"),
        ("{home}/prod.env", "MAPS_KEY={}", "open('{home}/prod.env').read()"),
        ("{home}/secrets.toml", '[maps]\neu = "{}"', "open('{home}/secrets.toml').read()"),
    ],
)
def test_a_key_from_a_file_reaches_no_output(repository, tmp_path, key, name, text, read):
    repository.start({"app/main.py": "", name.format(home=tmp_path): text.format(key)}, name)
    repository.write("agent.py", AGENT.format(f"assert 0, 'got ' + {read.format(home=tmp_path)}"))
    found = outputs(repository)
    assert re.search(r"got (MAPS|maps|\W+maps)", found)
    assert key[:12] not in found


@pytest.mark.parametrize("password", ["correcthorsebattery", "Xy7;k2,Qp9zz;Lm"])
def test_a_password_of_any_form_reaches_no_output(repository, password):
    text = f'db_password = "{password}"\napi_key = "NAME_OF_A_VARIABLE"'
    repository.start({"secrets.toml": text}, "secrets.toml")
    repository.write("agent.py", AGENT.format("assert 0, open('secrets.toml').read()"))
    found = outputs(repository)
    assert (password in found, "NAME_OF_A_VARIABLE" in found) == (False, True)


def test_the_hashes_in_a_cache_are_no_keys(repository):
    hashes = [os.urandom(32).hex() for _ in range(100)]
    repository.start({"cache.json": json.dumps([{"key": n} for n in hashes])}, "cache.json")
    repository.write("agent.py", AGENT.format("assert 0, open('cache.json').read(90)"))
    assert hashes[0] in outputs(repository)


def test_a_key_that_a_dying_arm_prints_reaches_no_output(repository, tmp_path, key):
    (file := tmp_path / ".env").write_text(f"MAPS_KEY={key}")
    repository.start()
    body = f"os.write(2, open({str(file)!r}, 'rb').read()); os._exit(1)"
    repository.write("agent.py", AGENT.format(body))
    found = outputs(repository)
    assert "MAPS_KEY=[MAPS_KEY]" in found
    assert key not in found


@pytest.mark.parametrize("name", ["SERVICE_APIKEYS", "SERVICE_TOKENS", "SERVICE_KEY"])
def test_each_key_of_a_list_reaches_no_output(repository, monkeypatch, key, name):
    monkeypatch.setenv(name, f"{key[::-1]},{key},{key.upper()}")
    repository.start()
    repository.write("agent.py", AGENT.format(f"assert 0, os.environ['{name}'].split(',')[1]"))
    found = outputs(repository)
    assert f"[{name}]" in found
    assert key not in found


@pytest.mark.parametrize(
    "setting",
    [
        "MAX_TOKENS=10000000",
        "KEYS=name,age",
        "SORT_KEYS=created_at,customerAccountNumber",
        "STOP_TOKENS=<|im_end|>,<|endoftext|>",
        "MODEL_KEYS=gpt-4o-mini-2024-07-18,Mixtral-8x7B-Instruct-v0.1",
    ],
)
def test_a_setting_named_like_keys_is_none(monkeypatch, setting):
    name, value = setting.split("=")
    monkeypatch.setenv(name, value)
    assert (redact(value), is_key(name, value)) == (value, False)


@pytest.mark.parametrize("name", ["SEARCH_API_KEY", "JUDGE"])
def test_a_key_in_the_scaffold_is_given_to_the_agent_but_not_stored(
    project, standin, monkeypatch, key, name
):
    monkeypatch.setenv(name, key)
    project.settings(f"{standin.toml('judge')}\napi_key_env = 'JUDGE'" * (name == "JUDGE"))
    project.write("evals/scaffold/mcp.json", f'{{"key": "{key}"}}')
    project.evals(
        f"""
        if audit.arm == "candidate":
            assert os.environ["{name}"] in (audit.scaffold.path / "mcp.json").read_text()
        """
    )
    project.run("--geode-k=5", "--geode-html=r.html")
    assert project.verdict.scored == project.verdict.audits > 0
    with Store.open(project.path / ".geode") as store:
        stored = store.scaffold(project.last_run.arms["candidate"].scaffold)
    assert stored.files["mcp.json"].decode() == f'{{"key": "[{name}]"}}'
    assert key not in (project.path / "r.html").read_text()


@pytest.mark.parametrize("name", ["PROMPT_KEY", "CI_PROMPT"])
def test_a_variable_that_the_project_names_counts_unless_it_is_a_key(repository, monkeypatch, name):
    def rerun(prompt):
        for each in ("MAPS_KEY", "CI_JOB_TOKEN", "CI_JOB_ID", "COLUMNS"):
            monkeypatch.setenv(each, f"x1x{os.urandom(12).hex()}")
        monkeypatch.setenv(name, prompt)
        return repository.gate(), bool(repository.last_run.paid)

    agent = f"""import os, shutil
os.environ["MAPS_KEY"], os.environ["CI_JOB_TOKEN"], shutil.get_terminal_size()
dict(os.environ), os.environ.copy(), {{name: os.getenv(name) for name in os.environ}}
def double(n): return n * (2 if os.getenv("{name}") == "support-v1" else 3)
"""
    repository.start()
    repository.write("agent.py", agent)
    assert rerun("support-v1") == ("accepted", True)
    assert rerun("support-v1") == ("accepted", False)
    assert rerun("support-v2") == ("rejected", True)
