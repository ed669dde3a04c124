"""The summary, read back through the parser that GitHub uses."""

import re

import cmarkgfm
from cmarkgfm.cmark import Options
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_geode import Gate
from pytest_geode._format import plain
from pytest_geode._project.runs import Change
from pytest_geode._report.markdown import fenced, prose, summary
from pytest_geode._stats.dims import Dim
from tests.report.page import Page, squeezed
from tests.report.stored import HOSTILE, noisy, seed_ids

PIECES = [*"`*_~[]()<>!#|\\&$@:;.-+= \n\ta1é", "www.a.com", "a@b.com", "http://a.b", "&lt;", "```"]
texts = st.lists(st.sampled_from(PIECES)).map("".join) | st.text()


def rendered(markdown):
    options = Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES
    return Page(cmarkgfm.github_flavored_markdown_to_html(markdown, options))


def outside_code(page):
    return Page(re.sub(r"<code.*?</code>", "", page.source, flags=re.DOTALL)).text


@settings(max_examples=400)
@given(texts)
@example(HOSTILE)
def test_prose_reads_back_as_it_was_written(text):
    page = rendered(f"So: {prose(text)}")
    assert page.text == squeezed(f"So: {plain(text)}")
    assert page.tags <= {"p", "code"}
    assert not re.search(r"[$@#]|:\w+:", outside_code(page))


@given(texts)
def test_nothing_closes_a_fence(text):
    page = rendered(fenced(text))
    assert (page.tags, page.text) == ({"pre", "code"}, squeezed(plain(text)))


def test_hostile_text_stays_text(findings):
    name = r"a|b\|`c` <b>"
    found = findings(noisy(3, (name,), 0.1), [HOSTILE, "b"], text=HOSTILE, dims=[Dim(name)])
    text = summary([found])
    page = rendered(text)
    assert not page.tags & {"script", "img", "a", "b", "em", "h1"}
    assert not re.search("[\x1b\x07\r\u202e]", text)
    assert not re.search("alert|bold|@team|x\\^2|tada", outside_code(page))
    assert f"unscored: {squeezed(plain(HOSTILE))}" in page.text
    assert f"{name} {found.verdict.dims[0].champion:.2f}" in page.text


def test_a_huge_run_fits_in_a_comment(findings):
    dims = [Dim(f"dim_{number}_{'x' * 150}") for number in range(150)]
    audit, gate = noisy(3, [dim.name for dim in dims], lost=0.5), Gate.no_regression(margin=4)
    text = summary(
        [findings(audit, seed_ids(5), k=2, gate=gate, dims=dims, text="`a " * 3_000)] * 8
    )
    assert len(text) < 65_536
    assert "does not fit" in text


def test_a_change_deep_in_a_long_line_is_shown(findings):
    filler = "Be kind, " * 2000
    files = {"rules.json": f"@@ -1 +1 @@\n-{filler}Never refund\n+{filler}Always refund\n"}
    text = summary([findings(noisy(3), seed_ids(3), change=Change(files=files))])
    assert re.search("Never refund\n.*Always refund", text)


def test_a_sentences_punctuation_stays_outside_code():
    assert prose("free (reuse_hours changes that).") == "free (`reuse_hours` changes that)."
    assert prose("it (see a_b), (c_d) or f_g(x).") == "it (see `a_b`), (`c_d`) or `f_g(x)`."
