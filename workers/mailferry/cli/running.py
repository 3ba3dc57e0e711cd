"""The commands that run workers."""

import logging
from contextlib import suppress
from typing import Annotated, Literal

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption
from mailferry.errors import ConfigError

log = logging.getLogger(__name__)
app = typer.Typer()

ReadersOption = Annotated[list[str] | None, typer.Option("--reader", help="Poll only this reader. May be repeated.")]


@app.command()
def run(
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Drain the mail visible now, then exit.")] = False,
    readers: ReadersOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Run all four roles on this machine.

    With --until-idle it exits 0, or 1 if an email failed, or 75 after a minute's outage without progress.
    """
    from mailferry.app import ROLES, Plan, run_all
    from mailferry.config.file import ConfigFile
    from mailferry.operations.services import named_services, services, state_folder
    from mailferry.telemetry.logs import configure_logs

    configure_logs("run")
    plan = Plan(ConfigFile.read(config), readers or (), until_idle)
    plan.check(ROLES)
    # A drain that is interrupted did not finish, but being stopped is how a plain run ends.
    with suppress(*([] if until_idle else [KeyboardInterrupt])), services(plan.file.path, exclusive=True) as urls:
        if not named_services():
            log.info(
                "Using private Postgres and RabbitMQ. The ledger, and the rows of postgres writers without a url, "
                "live in %s. To query them: mailferry sql",
                state_folder(plan.file.path),
            )
        raise typer.Exit(run_all(plan, urls))


@app.command()
def worker(
    role: Literal["poller", "parser", "writer", "acknowledger"],
    readers: ReadersOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Run one member of one pool."""
    from mailferry.app import Plan, run_worker
    from mailferry.config.file import ConfigFile
    from mailferry.operations.services import VARIABLES, named_services

    if readers and role != "poller":
        raise ConfigError("--reader is for pollers. The other roles serve every reader.")
    plan = Plan(ConfigFile.read(config), readers or ())
    plan.check([role])
    if not (urls := named_services()):
        raise ConfigError(f"a worker needs {' and '.join(VARIABLES)}. On one machine, `mailferry run` needs neither.")
    raise typer.Exit(run_worker(role, plan, urls))
