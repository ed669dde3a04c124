"""Keys go to the server that they are for, and nowhere else."""

import json
from functools import cache

import pytest
import tomlkit

from pytest_geode._models import connect, transport
from pytest_geode._models.endpoint import check
from pytest_geode._project.config import ModelSettings, Settings, load_settings
from pytest_geode._project.redaction import redact
from pytest_geode.errors import GeodeError
from tests.models.common import complete, failure
from tests.standin import APIS, Fail, Hang, Raw

KEY = "sk-made/up-0123456789"


@pytest.mark.parametrize("api", APIS)
def test_a_custom_address_gets_only_the_key_named_for_it(standin, monkeypatch, api):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "the-providers-own")
    monkeypatch.setenv("MINE", f"{KEY}\r\n")
    complete(standin.settings(api))
    complete(standin.settings(api, api_key_env="MINE"))
    assert [seen.headers.get("authorization") for seen in standin.requests] == [
        None,
        f"Bearer {KEY}",
    ]
    assert "providers-own" not in str([seen.headers for seen in standin.requests])


@pytest.mark.parametrize(
    ("api", "address", "key"),
    [
        ("openai-chat", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
        ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN"),
    ],
)
def test_the_official_clients_variables_work_together(standin, monkeypatch, api, address, key):
    monkeypatch.setenv(address, standin.settings(api).base_url)
    monkeypatch.setenv(key, KEY)
    standin.key = KEY
    settings = ModelSettings(api=api, model="stand-in")
    assert settings.identity() == standin.settings(api).identity()
    assert complete(settings).stop == "end"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "OPENAI_API_KEY is not set"),
        ({"base_url": "https://api.openai.com/v1/"}, "OPENAI_API_KEY is not set"),
        ({"api": "anthropic"}, "ANTHROPIC_API_KEY is not set"),
        ({"base_url": "http://localhost/v1", "api_key_env": "UNSET_KEY"}, "UNSET_KEY is not set"),
        ({"api_key_env": "PASTED"}, "Copy the key again"),
        ({"base_url": "localhost:8000"}, "must be an address"),
        ({"base_url": "http://localhost:port"}, "must be an address"),
        ({"base_url": "http://me:0123456789@localhost"}, "no password"),
        ({"base_url": "http://localhost/v1?key=0123456789"}, "no password"),
        ({"base_url": "http://localhost/v1/chat/completions"}, "End it at /v1"),
    ],
)
def test_check_refuses_before_anything_is_sent(monkeypatch, fields, message):
    monkeypatch.setenv("PASTED", f"“{KEY}”")
    with pytest.raises(GeodeError, match=message) as caught:
        check(ModelSettings(**{"api": "openai-chat", "model": "m", **fields}))
    assert "0123456789" not in str(caught.value)


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key_env": KEY},
        {"api_key_env": "gsk_AbCdEfGhIjKlMnOp0123456789"},
        {"headers": {"Authorization": KEY}},
        {"api_key": KEY},
    ],
)
def test_a_key_in_the_settings_is_refused_unquoted(tmp_path, fields):
    models = {"judge": {"api": "anthropic", "model": "m", **fields}}
    (tmp_path / "pyproject.toml").write_text(tomlkit.dumps({"tool": {"geode": {"models": models}}}))
    with pytest.raises(GeodeError, match="api_key_env") as caught:
        load_settings(tmp_path)
    assert "0123456789" not in str(caught.value)


def test_an_echoed_key_is_removed(standin, monkeypatch, waits):
    monkeypatch.setenv("MINE", KEY)
    settings = standin.settings(api_key_env="MINE")
    escaped = json.dumps({"error": f"bad {KEY}"}).replace("/", "\\/").replace("-", "\\u002d")
    for answer in (Fail(401, f"bad {KEY}"), Raw(escaped.encode(), 401), Raw(f"bad {KEY}".encode())):
        standin.script(answer)
        error = failure(settings)
        assert "bad [MINE]" in str(error)
        assert "0123456789" not in f"{error!r} {error.detail}"
    standin.script(f"Your key is {KEY}.")
    assert complete(settings).message.content == "Your key is [MINE]."
    assert KEY not in repr(vars(connect(settings)))


def test_redact_covers_every_role_and_leaves_placeholders(monkeypatch):
    for name, value in {"A": KEY, "B": f"{KEY}-more", "OPENAI_API_KEY": "EMPTY"}.items():
        monkeypatch.setenv(name, value)
    model = {"api": "openai-chat", "model": "m"}
    models = {"judge": model | {"api_key_env": "A"}, "mutator": model | {"api_key_env": "B"}}
    settings = Settings(models=models)
    assert redact(f"{KEY} {KEY}-more EMPTY", settings) == "[A] [B] EMPTY"


@pytest.mark.slow
def test_no_traceback_shows_the_key(standin, pytester, monkeypatch):
    """Not for an echo, and not when a time limit strikes deep inside the HTTP library."""
    monkeypatch.setenv("MINE", KEY)
    standin.respond = lambda seen: Hang() if seen.model == "hang" else Fail(401, f"bad {KEY}")
    standin.validate = False
    pytester.makepyfile(f"""
        import pytest
        from pytest_geode._project.config import ModelSettings
        from pytest_geode._models import Request, connect
        from pytest_geode._project.records import Message

        @pytest.mark.timeout(1)
        @pytest.mark.parametrize("model", ["echo", "hang"])
        def test_call(model):
            fields = {standin.fields(api_key_env="MINE")} | {{"model": model}}
            connect(ModelSettings(**fields)).complete(Request([Message(role="user", content="Hi")]))
    """)
    result = pytester.runpytest_subprocess(
        "--showlocals", "--full-trace", "-vv", "--log-level=DEBUG"
    )
    result.assert_outcomes(failed=2)
    assert "0123456789" not in result.stdout.str() + result.stderr.str()


def test_a_broken_proxy_is_named_and_does_not_affect_a_local_server(standin, monkeypatch):
    monkeypatch.setattr(transport, "_client", cache(transport._client.__wrapped__))
    monkeypatch.setenv("all_proxy", "unknown://me:0123456789@127.0.0.1")
    monkeypatch.setenv("no_proxy", "")
    error = failure(standin.settings(base_url=standin.url.replace("http", "https")))
    assert (error.kind, "ALL_PROXY" in str(error), "0123456789" in str(error)) == (
        "fatal",
        True,
        False,
    )
    assert complete(standin.settings()).stop == "end"


def test_openais_key_goes_with_its_organization_and_project(standin, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, name.lower())
    monkeypatch.setenv("OPENAI_BASE_URL", f"{standin.url}/v1")
    complete(ModelSettings(api="openai-chat", model="m"))
    complete(standin.settings())
    names = ("openai-organization", "openai-project")
    sent = [[seen.headers.get(name) for name in names] for seen in standin.requests]
    assert sent == [["openai_org_id", "openai_project_id"], [None, None]]
