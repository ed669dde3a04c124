import shlex

from tests.snippets import snippets

PAGE = "docs/measuring.md"


def test_the_pages_commands_and_snippets_run(geode, project, lean):
    project.scaffolds(champion=5, candidate=3)
    project.run("evals", "--geode-k=5")
    project.write("scores.csv", snippets(PAGE, "csv")[0])
    project.write("scores.jsonl", snippets(PAGE, "jsonl")[0])
    assert geode("rank", "scores.jsonl", "--json").json["scored"] == 1
    for line in "".join(snippets(PAGE, "sh")).splitlines():
        program, *args = shlex.split(line, comments=True)
        ran = geode(*args)
        assert (program, ran.code) == ("pytest-geode", 0), (line, ran)
    for code in snippets(PAGE, "python"):
        exec(code, {})
    [champion] = snippets(PAGE, "toml")
    project.write("pyproject.toml", champion)
    project.scaffolds(champion=5, candidate=2)
    assert project.run("evals").ret == 0
