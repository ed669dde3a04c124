"""JUnit files against the Jenkins xunit2 schema that pytest's own tests use."""

import subprocess
import sys
import tarfile

import pytest

from tests.report.stored import HOSTILE
from tests.sample_project import LEAN

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    import xmlschema

    folder = tmp_path_factory.mktemp("sdist")
    download = "download", "--no-deps", "--no-binary=pytest", f"pytest=={pytest.__version__}"
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=folder, check=True)
    [sdist] = folder.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        name = f"pytest-{pytest.__version__}/testing/example_scripts/junit-10.xsd"
        return xmlschema.XMLSchema(archive.extractfile(name).read().decode())


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.parametrize(
    ("candidate", "before", "code"),
    [
        (5, "", 0),
        (9, "", 1),
        (5, f"if audit.arm == 'candidate': raise RuntimeError({HOSTILE!r})", 1),
        (5, "if audit.replicate > 1: raise KeyboardInterrupt", 2),
    ],
    ids=["accepted", "rejected", "unscored", "interrupted"],
)
def test_every_ending_validates_fresh_and_resumed(
    project, schema, workers, candidate, before, code
):
    project.scaffolds(champion=5, candidate=candidate)
    project.evals(before)
    for _ in range(2):
        result = project.pytester.runpytest_subprocess(*LEAN, "-n", workers, "--junitxml=junit.xml")
        assert result.ret == code
        schema.validate(str(project.path / "junit.xml"))
        assert bool(int(project.junit().get("failures")) + int(project.junit().get("errors"))) == (
            code != 0
        )


def test_the_schema_can_refuse_a_file(schema):
    case = '<testcase name="a"><properties/></testcase>'
    suite = f'<testsuite name="a" tests="1" failures="0" errors="0">{case}</testsuite>'
    assert not schema.is_valid(suite)
    assert schema.is_valid(suite.replace("<properties/>", ""))
