"""Reports as single HTML files, which hold no script and load nothing."""

from pytest_geode.report.html.campaign import write_campaign
from pytest_geode.report.html.run import write_run

__all__ = ["write_campaign", "write_run"]
