from tests.snippets import snippets


def test_the_method_pages_example_prints_what_it_shows(capsys):
    (code,), (shown,) = snippets("docs/method.md", "python"), snippets("docs/method.md", "text")
    exec(code, {})
    assert capsys.readouterr().out == shown
