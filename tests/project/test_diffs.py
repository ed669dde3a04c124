import subprocess
import tempfile
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from pytest_geode._project.diffs import diff, patch
from pytest_geode._project.snapshot import Snapshot

PIECES = [b"a", b"b", b"\n", b"\r\n", b"\r", b"-- x", b"\xef\xbb\xbf", b"\xe9", b" ", b"\0", b"\f"]
CONTENT = st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join)
NAMES = st.sampled_from(["a.md", "two words.md", "tools/é.md", 'say "hi".txt', "b.bin"])
FILES = st.dictionaries(NAMES, CONTENT, min_size=1)


def folder(files):
    return Snapshot(name="scaffold", is_file=False, files=files)


@given(FILES, FILES)
@example({"a.md": b"one\r\ntwo\r\n"}, {"a.md": b"one\r\n2\r\n", "empty.md": b""})
@example({"b.bin": b"\0"}, {"b.bin": bytes(range(256))})
def test_git_applies_the_patch_byte_for_byte(old, new):
    with tempfile.TemporaryDirectory() as root:
        path = folder(old).write(Path(root, "evals"))
        text = patch(folder(old), folder(new), "evals/scaffold")
        subprocess.run(["git", "apply", "--allow-empty"], input=text, cwd=root, check=True)
        assert Snapshot.read(path).files == new


def test_a_lone_file_is_patched_under_its_own_name():
    old = Snapshot(name="old.md", is_file=True, files={"old.md": b"one\n"})
    new = Snapshot(name="new.md", is_file=True, files={"new.md": b"two\n"})
    assert b"--- a/prompts/old.md\n+++ b/prompts/old.md\n" in patch(old, new, "prompts/old.md")


def test_readers_see_no_change_of_line_endings():
    old = folder({"a.md": b"one\r\ntwo\r\n", "same.md": b"x\r\n"})
    new = folder({"a.md": b"\xef\xbb\xbfone\nthree", "same.md": b"x"})
    assert diff(old, new) == "--- a/a.md\n+++ b/a.md\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n"
