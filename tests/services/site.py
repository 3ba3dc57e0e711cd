"""A mailferry installation, driven only through its command line."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import tomli_w
from psycopg.rows import dict_row

from tests.services import make_email, wait_until

COMMAND = [sys.executable, "-m", "mailferry"]
ROLES = ("poller", "parser", "writer", "acknowledger")


def imap_server(mailbox, **options):
    login = {"username": mailbox.username, "password": mailbox.password}
    return {"protocol": "imap", "host": mailbox.host, "port": mailbox.port, "security": "none", **login, **options}


def reader(**options):
    """Takes a folder's CSV files from the beginning, into the table `orders`. An option set to None is left out."""
    defaults = {
        "server": "shop",
        "attachment": "*.csv",
        "start": "beginning",
        "writers": [{"type": "postgres", "table": "orders"}],
    }
    return {key: value for key, value in (defaults | options).items() if value is not None}


def order(*ids, **options):
    """An email with a row for each id."""
    content = "id,item\r\n" + "".join(f"{each},soap\r\n" for each in ids)
    return make_email(**{"subject": "Orders", "attachments": {"orders.csv": content.encode()}, **options})


def broken_order(**options):
    return order(attachments={"orders.csv": b'id,item\r\n666,soap\r\n667,"never closed\r\n'}, **options)


class Site:
    def __init__(self, folder: Path, postgres_url=None, amqp_url=None, mailbox=None):
        self.folder = folder
        self.postgres_url = postgres_url
        self.amqp_url = amqp_url
        self.mailbox = mailbox
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
        if postgres_url:
            self.environment |= {"MAILFERRY_POSTGRES_URL": postgres_url, "MAILFERRY_AMQP_URL": amqp_url}
        self._started = {}

    def configure(self, *, server=None, readers=None, file="mailferry.toml", **options):
        """One server, `shop`, and unless `readers` is given one reader, `orders`, with these options."""
        document = {
            "servers": {"shop": server or imap_server(self.mailbox)},
            "readers": readers or {"orders": reader(**options)},
        }
        (self.folder / file).write_text(tomli_w.dumps(document))

    def cli(self, *arguments, expect=0, input=None, environment=None):
        result = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | (environment or {}),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert expect in (None, result.returncode), f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def drain(self, *arguments, **options):
        return self.cli("run", "--until-idle", *arguments, **options)

    def start(self, *arguments, environment=None):
        """A command that runs on, in its own process group, until `stop` or the end of the test."""
        path = self.folder / f"process-{len(self._started)}.log"
        with path.open("w") as log:
            process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                cwd=self.folder,
                env=self.environment | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started[process] = path
        return process

    def log(self, process=None):
        return "".join(path.read_text() for each, path in self._started.items() if process in (None, each))

    def stop(self, *processes):
        running = [process for process in processes or self._started if process.poll() is None]
        for process in running:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in running:
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise

    def sql(self, query, *parameters):
        """Rows as dictionaries; none if the table does not exist yet."""
        with psycopg.connect(self.postgres_url, autocommit=True, row_factory=dict_row) as connection:
            try:
                cursor = connection.execute(query, parameters or None)
            except psycopg.errors.UndefinedTable:
                return []
            return cursor.fetchall() if cursor.description is not None else []

    def ids(self, table="orders"):
        """The `id` column of the emails that `order` makes, sorted, repeats included."""
        return sorted(int(row["id"]) for row in self.sql(f"SELECT id FROM {table}"))

    def wait_for_ids(self, expected, table="orders", timeout=60):
        wait_until(lambda: len(self.ids(table)) >= len(expected), timeout)
        assert self.ids(table) == sorted(expected)

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def status(self, name="orders"):
        return self.json("status")["readers"][name]

    def dead_letters(self):
        return self.json("dead-letters", "list")

    def position(self, name="orders"):
        """As `status` gives it, without the cost of a process, for waiting on."""
        rows = self.sql("SELECT position FROM mailferry.readers WHERE name = %s", name)
        return rows[0]["position"] if rows else None

    def states(self, name="orders"):
        """Of the reader's emails, in the order they were taken."""
        return [
            row["state"] for row in self.sql("SELECT state FROM mailferry.emails WHERE reader = %s ORDER BY id", name)
        ]

    def start_workers(self, *roles, **options):
        return [self.start("worker", role, **options) for role in roles]
