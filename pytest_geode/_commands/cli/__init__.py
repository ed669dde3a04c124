"""The `pytest-geode` command.

Each module here declares thin commands, and imports what does the work inside the function,
so that `--help` answers at once.
"""

import sys

import click

from pytest_geode._commands.cli import campaign, reports, scores, seeds, setup
from pytest_geode._commands.cli.shared import EXIT_INTERRUPTED, EXIT_USAGE, echo
from pytest_geode.errors import GeodeError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="pytest-geode")
def commands() -> None:
    """Tell whether a change to an LLM agent's scaffold helped, hurt, or was noise.

    The gate itself runs under pytest: `pytest evals/ -n 8`.
    """


for command in (
    setup.init,
    setup.doctor,
    reports.report,
    reports.show,
    reports.runs,
    reports.prune,
    scores.baseline,
    campaign.campaign,
    campaign.tables,
    scores.rank,
    scores.plan,
    scores.compare,
    scores.export,
    scores.rejudge,
    scores.agreement,
    seeds.seeds,
):
    commands.add_command(command)


def main() -> None:
    try:
        sys.exit(commands(standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(EXIT_USAGE)
    except (GeodeError, OSError) as error:
        echo(f"error: {error}", err=True)
        sys.exit(EXIT_USAGE)
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)
