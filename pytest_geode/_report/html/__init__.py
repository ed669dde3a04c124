"""Reports as single HTML files, which hold no script and load nothing."""

from pytest_geode._report.html.run import write_run

__all__ = ["write_run"]
