"""What the agent's own model calls and servers show: their cost, and whether a change was met."""

import os
import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.plugin.test_arms import RUNS, SEED
from tests.sample_project import MARKED, said
from tests.standin import Cut, Fail, Hang

ASK = {
    "sdk": """
        import openai
        client = openai.OpenAI(base_url=URL, api_key="none")
        def ask(prompt, n):
            messages = [{"role": "user", "content": f"{prompt} {n}"}]
            return client.chat.completions.create(model="gpt-4o", messages=messages)
    """,
    "a late import on another thread": """
        from concurrent.futures import ThreadPoolExecutor
        def post(body):
            import httpx2
            return httpx2.post(f"{URL}/chat/completions", json=body).json()
        def ask(prompt, n):
            body = {"model": "gpt-4o", "messages": [{"role": "user", "content": f"{prompt} {n}"}]}
            return ThreadPoolExecutor().submit(post, body).result()
    """,
}
TEST = """\
import pytest, agent
@pytest.mark.geode
@pytest.mark.parametrize("n", ["the first case", "the second case", "the third case"])
def test_ask(n): assert agent.ask(agent.PROMPT, n)
"""


def start(repository, standin, how):
    agent = f"\n        URL, PROMPT = {standin.fields()['base_url']!r}, 'Be brief.'{ASK[how]}"
    repository.start({"agent.py": agent, "tests/test_agent.py": TEST})


def edit(repository, name, old, new):
    repository.write(name, (repository.path / name).read_text().replace(old, new))


@pytest.mark.parametrize("how", ASK)
def test_the_agents_own_calls_are_counted_priced_and_gated(repository, standin, how):
    start(repository, standin, how)
    edit(repository, "agent.py", "Be brief.", "Go on at length. " * 30)
    assert repository.gate("--geode-margin=tokens=10%") == "rejected"
    assert "tokens" in repository.verdict.reason
    run = repository.last_run
    assert run.usage["target"].calls == len(standin.requests)
    assert run.cost > 0


def test_the_cost_cap_covers_them(repository, standin):
    start(repository, standin, "a late import on another thread")
    edit(repository, "agent.py", "Be brief.", "Be short.")
    assert repository.gate("--geode-max-cost=0.0002", "--geode-concurrency=16") == "inconclusive"
    assert "The cost cap" in repository.verdict.reason
    assert len(standin.requests) < 10


def test_a_prompt_among_the_evals_is_seen_in_the_requests_and_a_case_is_not(repository, standin):
    name = "evals/test_ask.py"
    agent = f"URL, PROMPT = {standin.fields()['base_url']!r}, 'Be brief.'{FALLBACK}"
    test = TEST + "vars(agent).update(PROMPT='Answer exactly.')\n"
    (repository.path / "tests/test_agent.py").unlink()
    repository.start({"agent.py": agent, name: test})
    edit(repository, name, "the third case", "another question")
    edit(repository, name, "n)\n", "n) != 'content'\n")  # a word of the agent's own
    assert repository.gate() == "accepted"
    edit(repository, name, "Answer exactly.", "Just guess.")
    assert repository.gate() == "inconclusive"
    assert f"text that changed in {name} is in the model's requests" in repository.verdict.reason


SERVER = """
import os
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
while True: server.accept()[0].close()
"""
CLIENT = """
import os, socket
def double(n):
    socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()
    return 2 * n
"""


def test_a_server_that_was_running_already_gates_nothing(repository, monkeypatch):
    repository.start({"server.py": SERVER, "agent.py": CLIENT, "pyproject.toml": "[tool.geode]"})
    command = [sys.executable, "server.py"]
    with subprocess.Popen(command, cwd=repository.path, stdout=subprocess.PIPE) as server:
        monkeypatch.setenv("PORT", server.stdout.readline().decode())
        try:
            repository.write("agent.py", f"{CLIENT}# harmless\n")
            assert repository.gate() == "accepted"
            repository.write("server.py", f"{SERVER}# perhaps broken\n")
            assert repository.gate() == "inconclusive"
        finally:
            server.kill()
    assert "changed in server.py, and both arms call" in repository.verdict.reason
    assert (repository.gate(), repository.last_run.paid) == ("inconclusive", 0)
    repository.write("pyproject.toml", "[tool.geode]\nexternal = ['localhost']")
    assert (repository.gate(), repository.last_run.paid) == ("accepted", 0)


@pytest.mark.parametrize(
    ("program", "name", "outcome"),
    [
        (sys.executable, "unrelated.py", "accepted"),
        (sys.executable, "server.py", "inconclusive"),
        (sys.executable, "imports.py", "inconclusive"),
        ("a forwarder", "unrelated.py", "inconclusive"),
    ],
)
def test_a_server_elsewhere_may_run_the_change_unless_it_shows_no_tie_to_the_project(
    repository, monkeypatch, tmp_path, program, name, outcome
):
    repository.start({"server.py": SERVER, "agent.py": CLIENT})
    (tmp_path / name).write_text(SERVER + "import agent" * (name == "imports.py"))
    if program != sys.executable:
        program = shutil.copy(os.path.realpath(sys.executable), tmp_path / "proxy")
    variables = {"PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"}
    with subprocess.Popen(
        [program, name], cwd=tmp_path, env=variables, stdout=subprocess.PIPE
    ) as server:
        monkeypatch.setenv("PORT", server.stdout.readline().decode())
        repository.write("server.py", f"{SERVER}# perhaps broken\n")
        try:
            assert repository.gate() == outcome
        finally:
            server.kill()


def test_an_agent_that_is_served_as_a_model_gates_nothing(repository, standin, tmp_path):
    port = urlsplit(standin.fields()["base_url"]).port
    forwarder = f"""{SERVER.partition("while")[0]}
import threading
def copy(source, sink):
    while data := source.recv(65536): sink.sendall(data)
while True:
    ends = server.accept()[0], socket.create_connection(("127.0.0.1", {port}))
    for pair in (ends, ends[::-1]): threading.Thread(target=copy, args=pair).start()
"""
    (tmp_path / "server.py").write_text(forwarder)
    with subprocess.Popen(
        [sys.executable, "server.py"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        target = f"[tool.geode.models.target]\napi = 'openai-chat'\nmodel = 'm'\nbase_url = '{url}'"
        files = {"pyproject.toml": target, "server.py": forwarder, "seeds/a.md": SEED}
        repository.start(files | {"tests/test_agent.py": RUNS})
        repository.write("server.py", f"{forwarder}# perhaps broken\n")
        standin.script("It is 8.")
        outcome = repository.gate()
        server.kill()
    assert (outcome, "which neither started" in repository.verdict.reason) == (
        "inconclusive",
        True,
    )


UNIX_SERVER = """
import socket, sys
PROMPT = "Help."
TOPICS = [1]
if __name__ == "__main__":
    (server := socket.socket(socket.AF_UNIX)).bind(sys.argv[1])
    print(server.listen(), flush=True)
    while True: server.accept()[0].close()
"""


def test_importing_a_running_servers_code_does_not_test_it(repository, tmp_path_factory):
    place = str(tmp_path_factory.mktemp("s") / "agent.sock")
    agent = f"""
        import socket, server
        def double(n):
            with socket.socket(socket.AF_UNIX) as client:
                client.connect({place!r})
            return 2 * n * len(server.TOPICS)
    """
    repository.start({"server.py": UNIX_SERVER, "agent.py": agent})
    command = [sys.executable, "server.py", place]
    with subprocess.Popen(command, cwd=repository.path, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        repository.write("server.py", UNIX_SERVER.replace("Help.", "Refuse."))
        outcome = repository.gate()
        server.kill()
    assert outcome == "inconclusive"
    assert "both arms call localhost:agent.sock" in repository.verdict.reason


def test_a_program_may_call_any_server_that_runs_from_the_project(repository):
    agent = "import os\ndef double(n): return 2 * n + os.system('cat prompt.txt')"
    repository.start({"server.py": SERVER, "agent.py": agent, "prompt.txt": ""})
    command = [sys.executable, "server.py"]
    with subprocess.Popen(command, cwd=repository.path, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        repository.write("server.py", f"{SERVER}# perhaps broken\n")
        outcome = repository.gate()
        server.kill()
    assert (outcome, "which neither started" in repository.verdict.reason) == (
        "inconclusive",
        True,
    )


def test_a_programs_call_to_a_server_elsewhere_is_seen(repository, tmp_path):
    (tmp_path / "server.py").write_text(SERVER.replace("server.accept()[0].close()", "input()"))
    call = "bash -c 'exec 3<>/dev/tcp/127.0.0.1/{}; sleep 0.3; exit'"
    command, pipe = [sys.executable, "server.py"], subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe) as server:
        call = call.format(int(server.stdout.readline()))
        agent = f"import os\ndef double(n): return 2 * n + os.system({call!r})"
        repository.start({"server.py": SERVER, "agent.py": agent})
        repository.write("server.py", f"{SERVER}# perhaps broken\n")
        repository.run("--geode-concurrency=8")
        server.kill()
    assert "which neither started" in repository.verdict.reason


@pytest.mark.parametrize("product", ["dist/agent.sh", "dist/factor.txt"])
def test_a_build_that_only_a_program_reads_needs_a_setup(repository, product):
    agent = "import os\ndef double(n): return n * int(os.popen('sh run.sh').read())"
    files = {"agent.py": agent, "run.sh": f"cat {product}", "source.txt": "2"}
    repository.start(files, ignored="dist/")
    for name in ("source.txt", product):
        repository.write(name, "2\n")
    assert repository.gate() == "inconclusive"
    assert product in repository.verdict.reason
    assert "Add the command that builds a checkout" in repository.verdict.reason


FIXED_PORT = """
import os, pytest, subprocess, sys
@pytest.fixture(scope="session", autouse=True)
def server():
    with subprocess.Popen([sys.executable, "server.py"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield
        process.kill()
"""


def test_both_arms_may_not_use_the_server_that_one_started(repository, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        monkeypatch.setenv("PORT", port := str(probe.getsockname()[1]))
    server = SERVER.replace(", 0)", f", {port})")
    repository.start({"server.py": server, "agent.py": CLIENT, "conftest.py": FIXED_PORT})
    repository.write("server.py", f"{server}# perhaps broken\n")
    assert repository.gate() == "inconclusive"
    assert "which the other arm had started" in repository.verdict.reason
    command = [sys.executable, "-c", server]
    with subprocess.Popen(command, cwd=repository.path, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        outcome = repository.gate()
        running.kill()
    assert outcome == "inconclusive"
    assert "another was already running there" in repository.verdict.reason


@pytest.mark.slow
def test_an_ignored_file_that_may_be_built_from_the_change_needs_a_setup(repository):
    agent = "def double(n): return int(open('built.txt').read()) * n"
    repository.start({"agent.py": agent, "source.txt": "2", "built.txt": "2"}, ignored="built.txt")
    repository.write("notes.md", "Written after the build.")
    assert repository.gate() == "accepted"
    repository.write("source.txt", "2\n")
    repository.write("built.txt", "2\n")
    assert repository.gate() == "inconclusive"
    assert "both arms read built.txt, which git ignores" in repository.verdict.reason
    repository.write("source.txt", "3")
    repository.write("built.txt", "3")
    assert repository.gate() != "accepted"
    repository.write("pyproject.toml", "[tool.geode]\nsetup = ['cp', 'source.txt', 'built.txt']")
    assert repository.gate() == "rejected"


def test_a_cache_that_answers_for_the_model_tests_nothing(repository):
    agent = "import openai\nMODEL = {!r}\ndef double(n): return n * int(open('cache').read())"
    repository.start({"agent.py": agent.format("big"), "cache": "2"}, ignored="cache")
    repository.write("agent.py", agent.format("tiny"))
    assert repository.gate() == "inconclusive"
    assert "an audit called no model, and both arms read cache" in repository.verdict.reason


CACHES = {
    "in memory": "import functools\nask = functools.cache(ask)",
    "on disk": "call = ask\ndef ask(p, n): return n in open('cache').read() or call(p, n)",
}


@pytest.mark.parametrize(
    ("where", "cause"), [("in memory", "only the first time"), ("on disk", "called no model")]
)
def test_nor_does_a_cache_that_answers_for_some_audits(repository, standin, where, cause):
    agent = f"URL, PROMPT = {standin.fields()['base_url']!r}, 'Be brief.'{FALLBACK}{CACHES[where]}"
    files = {"agent.py": agent, "tests/test_agent.py": TEST}
    repository.start(files | {"cache": "the first case"}, ignored="cache")
    edit(repository, "agent.py", "Be brief.", "Be wrong.")
    assert repository.gate() == "inconclusive"
    assert cause in repository.verdict.reason
    assert repository.last_run.paid < 30


def test_an_agent_that_calls_its_model_only_at_times_has_no_cache(repository, standin):
    agent = f"URL, PROMPT = {standin.fields()['base_url']!r}, 'Be brief.'{FALLBACK}"
    agent += "turns = iter(range(9999))\nask_model = ask\n"
    agent += "def ask(p, n): return next(turns) % 2 or ask_model(p, n)"
    repository.start({"agent.py": agent, "tests/test_agent.py": TEST})
    edit(repository, "agent.py", "Be brief.", "Be short.")
    assert repository.gate() == "accepted"


def test_a_stale_ignored_file_needs_a_setup(repository):
    agent = "def double(n): return n * len(open('built.txt').read().split())"
    files = {"agent.py": agent, "source.txt": "Be exact.", "built.txt": "Be exact."}
    repository.start(files, ignored="built.txt")
    os.utime(repository.path / "built.txt", (1, 1))
    repository.write("source.txt", "Guess.")
    assert repository.gate() == "inconclusive"
    assert "both arms read built.txt" in repository.verdict.reason


def test_an_agent_from_another_worktree_is_refused(repository, tmp_path, monkeypatch):
    (repository.path / "agent.py").unlink()
    repository.start({"lib/agent.py": "def double(n): return 2 * n"})
    repository.git("worktree", "add", tmp_path / "other", "main")
    monkeypatch.syspath_prepend(tmp_path / "other/lib")
    repository.write("lib/agent.py", "def double(n): return 0")
    assert repository.gate() == "inconclusive"
    assert "took lib/agent.py from another checkout" in repository.verdict.reason


@pytest.mark.parametrize("options", [[], ["--geode-concurrency=4"]])
@pytest.mark.parametrize("define", ["def", "async def"])
def test_a_test_that_returns_false_has_failed(repository, define, options):
    test = MARKED.replace("assert", "return").replace("def", define)
    repository.start({"tests/test_agent.py": test})
    repository.write("agent.py", "def double(n): return -1")
    assert repository.gate(*options) == "rejected"
    assert "the test returned False" in said(repository.result)


FALLBACK = """
import httpx2
def ask(prompt, n):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": f"{prompt} {n}"}]}
    try:
        return httpx2.post(f"{URL}/chat/completions", json=body).raise_for_status()
    except httpx2.HTTPError:
        return n == "the first case"
"""


def with_fallback(repository, standin):
    agent = f"URL, PROMPT = {standin.fields()['base_url']!r}, 'Be brief.'{FALLBACK}"
    repository.start({"agent.py": agent, "tests/test_agent.py": TEST})
    edit(repository, "agent.py", "Be brief.", "Be short.")


@pytest.mark.parametrize("fault", [Fail(503), Cut()])
def test_an_outage_that_the_agent_swallows_is_no_evidence(repository, standin, fault):
    with_fallback(repository, standin)
    standin.script(fault)
    assert repository.gate("--geode-max-audits=40") == "inconclusive"
    assert "the agent's call to 127.0.0.1 got" in said(repository.result)
    assert not any(row.scores for row in repository.stored)
    standin.script("OK.")
    edit(repository, "agent.py", "Be short.", "Be quick.")
    assert (repository.gate(), repository.last_run.reused) == ("accepted", 0)


def test_the_agents_own_timeout_is_a_failed_case(repository, standin):
    with_fallback(repository, standin)
    edit(repository, "agent.py", "json=body", "json=body, timeout=0.05")
    standin.respond = lambda seen: Hang() if "short" in seen.last.content else "OK."
    assert repository.gate() == "rejected"


def test_a_spent_quota_stops_the_run_and_a_plain_rerun_goes_on(repository, standin):
    with_fallback(repository, standin)
    standin.script(*["OK."] * 4, Fail(429, "spent", "insufficient_quota"))
    assert repository.gate() == "inconclusive"
    assert ("quota" in repository.verdict.reason, len(standin.requests) < 10) == (True, True)
    standin.script("Hello.")
    assert repository.gate() == "accepted"
    asked, reply = repository.stored[-1].result.transcript.messages
    assert (asked.content.startswith("Be "), reply.content) == (True, "Hello.")


def test_a_failed_log_line_that_names_a_model_voids_no_score(repository, standin):
    with_fallback(repository, standin)
    logging = """
    finally:
        with contextlib.suppress(httpx2.HTTPError):
            httpx2.post(f"{URL}/log", json={"model": "gpt-4o", "event": body}, timeout=0)
"""
    agent = (repository.path / "agent.py").read_text().rstrip()
    repository.write("agent.py", f"import contextlib\n{agent}{logging}")
    assert repository.gate() == "accepted"


EXTRA_CALLS = {
    "urllib": "urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode()))",
    "timed out": "with contextlib.suppress(Exception): httpx2.post(url, json=body, timeout=0.02)",
}


@pytest.mark.parametrize("how", EXTRA_CALLS)
def test_a_call_that_reports_no_tokens_passes_no_margin_and_meets_the_cap(repository, standin, how):
    with_fallback(repository, standin)
    extra = f"""
import contextlib, json, urllib.request
url, ask_model = f"{{URL}}/chat/completions", ask
def ask(prompt, n):
    body = {{"model": "gpt-4o", "messages": [{{"role": "user", "content": "Think. " * 3000}}]}}
    {EXTRA_CALLS[how]}
    return ask_model(prompt, n)
"""
    repository.write("agent.py", (repository.path / "agent.py").read_text() + extra)
    standin.respond = lambda seen: Hang() if seen.size > 9000 and how != "urllib" else "OK."
    assert repository.gate("--geode-max-cost=0.1") == "inconclusive"
    assert "The cost cap" in repository.verdict.reason
    assert repository.gate("--geode-margin=tokens=10%") == "inconclusive"
    measured = {row.arm for row in repository.stored if "tokens" in row.result.measures}
    assert measured == {"champion"}
