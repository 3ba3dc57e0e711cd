"""The commands that work on the database itself: `sql`, `migrate` and `forget`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from mailferry.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, YesOption
from mailferry.cli.terminal import confirm, counted, hint, print_json, progress, say, show_records, styled, warn
from mailferry.errors import ConfigError

if TYPE_CHECKING:
    from mailferry.store.database import Database
    from mailferry.store.migrate import Migration

app = typer.Typer()

_ROWS_FOR_PEOPLE = 200


@app.command()
def sql(
    query: Annotated[str | None, typer.Argument(help="One statement. Without it, psql opens.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=0, max=2**30, help=f"The most rows; 0 for all. A table has {_ROWS_FOR_PEOPLE}."
        ),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Query the ledger's database, where postgres writers without a url put their rows."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.operations.querying import open_psql, run_query

    if query is None and as_json:
        raise typer.BadParameter("--json needs a query")
    if limit is None and not as_json:
        limit = _ROWS_FOR_PEOPLE
    with open_ledger(config, bare=True) as ledger:
        if query is None:
            raise typer.Exit(open_psql(ledger.database.url))
        answer = ledger.run(run_query(ledger.database, query if query.strip() else "SELECT", limit or None))
    if as_json:
        if len(set(answer.columns)) < len(answer.columns):
            raise ConfigError("two columns have the same name, which JSON cannot hold. Rename one with AS.")
        print_json([dict(zip(answer.columns, row, strict=True)) for row in answer.rows])
    elif answer.columns:
        spelled = [[str(cell).lower() if isinstance(cell, bool) else cell for cell in row] for row in answer.rows]
        show_records(answer.columns, spelled)
    else:
        say(answer.status)
    if answer.more:
        hint(f"These are the first {limit:,} rows. For all of them, add --limit 0.")


@app.command()
def migrate(
    print_sql: Annotated[bool, typer.Option("--sql", help="Print the SQL that is due, and change nothing.")] = False,
    every: Annotated[bool, typer.Option("--all", help="With --sql: all of it. Needs no database.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Bring the ledger's schema up to date. Workers do so themselves when they start."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.store import migrate as schema

    if every and not print_sql:
        raise typer.BadParameter("--all needs --sql")
    if every:
        migrations = schema.all_migrations()
    else:
        with open_ledger(config, bare=True) as ledger, progress("Migrating"):
            migrations = ledger.run((_pending if print_sql else schema.migrate)(ledger.database))
    for migration in migrations:
        if print_sql:
            sys.stdout.write(f"-- {migration.name}\nBEGIN;\n{schema.script(migration)}COMMIT;\n\n")
        else:
            say(styled("Applied", "green"), migration.name)
    if not migrations:
        say("The ledger's schema is up to date.", stderr=print_sql)


async def _pending(database: Database) -> list[Migration]:
    from mailferry.store.migrate import pending_migrations

    async with database.connection() as connection:
        return await pending_migrations(connection)


@app.command()
def forget(
    reader: Annotated[str, typer.Argument(help="A reader that is no longer in the configuration.")],
    yes: YesOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Remove a deleted reader's position, history, originals and settings. Its records and mail stay."""
    from mailferry.operations.ledger import open_ledger
    from mailferry.store import forgetting, reports

    with open_ledger(config) as ledger:
        present = ledger.file.configuration().readers
        if reader in present:
            raise ConfigError(f'reader "{reader}" is still in {ledger.file.path}. Remove it there first.')
        deleted = [name for name in ledger.run(reports.enrolled_readers(ledger.database)) if name not in present]
        if reader not in deleted:
            raise ConfigError(f'the ledger has no reader "{reader}". Deleted readers: {", ".join(deleted) or "none"}.')
        remains = ledger.run(forgetting.remains(ledger.database, reader))
        if remains.polled:
            raise ConfigError(f'a running poller still has reader "{reader}". Restart it with the new file first.')
        if remains.unfinished:
            warn(f"{counted(remains.unfinished, 'email')} of this reader failed or never finished, and will go too.")
        confirm(f'Forget reader "{reader}" and its {counted(remains.emails, "email")}?', yes=yes)
        with progress("Forgetting", remains.emails) as advance:
            ledger.run(forgetting.forget(ledger.database, reader, advance))
    say(f'Forgot reader "{reader}" and its {counted(remains.emails, "email")}.')
