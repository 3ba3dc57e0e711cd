"""The private Postgres and RabbitMQ keep their promises."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import aio_pika
import psycopg
import pytest

from mailferry.embedded import private_services, processes, programs, server, unprivileged
from mailferry.embedded.locks import locked
from mailferry.embedded.postgres import Postgres
from mailferry.embedded.rabbitmq import RabbitMQ
from mailferry.errors import ConfigError
from tests.services import wait_until

# Waits for a line or for Ctrl-C, then uses Postgres one last time, as a worker finishing its batch would.
COMMAND = """
import pathlib, select, sys, psycopg
from mailferry.embedded import private_services
with private_services(pathlib.Path(sys.argv[1]), broker=sys.argv[2] == "True", exclusive=True, say=len) as urls:
    try:
        print(urls.postgres, urls.amqp, flush=True)
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            pass  # an endless wait would sleep through a Ctrl-C that came just before it
    except KeyboardInterrupt:
        pass
    with psycopg.connect(urls.postgres) as database:
        print(database.execute("SELECT 'finished'").fetchone()[0])
"""


@pytest.fixture
def state(tmp_path):
    """Long, awkward, and closed to other users."""
    tmp_path.chmod(0o700)
    yield tmp_path / 'Zoë\'s "orders" $HOME' / ("long " * 40) / ".mailferry"
    for pid in running_in(tmp_path):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def services(state, **options):
    return private_services(state, **{"say": lambda _: None, **options})


@contextmanager
def command(state, *, broker):
    arguments = [sys.executable, "-c", COMMAND, state, str(broker)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    interruptible = ["env", "--default-signal=INT"]  # a test run in the background ignores Ctrl-C
    with subprocess.Popen([*interruptible, *arguments], start_new_session=True, **pipes) as process:
        yield process, process.stdout.readline().split()


def running_in(folder):
    """Found by working directory, not as the product finds them."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(int(process.name))
    return found


def assert_nothing_runs_in(folder):
    wait_until(lambda: not running_in(folder), 10)  # Erlang's name resolver exits a moment after Erlang


def proc_text(pid, name):
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    return ""


def listening_addresses(pids):
    sockets = set()
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(OSError):
                sockets.add(str(descriptor.readlink()))
    rows = [line.split() for table in ("tcp", "tcp6") for line in proc_text("net", table).splitlines()[1:]]
    return [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as database:
        cursor = database.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def answers(url):
    with suppress(psycopg.OperationalError):
        return sql(url, "SELECT true")
    return False


def on_queue(url, action):
    async def run():
        async with await aio_pika.connect(url) as connection:
            channel = await connection.channel()
            queue = await channel.declare_queue("orders", durable=True, arguments={"x-queue-type": "quorum"})
            return await action(channel, queue)

    return asyncio.run(run())


def store(postgres, amqp):
    sql(postgres, "CREATE TABLE orders AS SELECT 'kept' AS note")
    on_queue(amqp, lambda channel, _: channel.default_exchange.publish(aio_pika.Message(b"kept"), "orders"))


def stored(urls):
    message = on_queue(urls.amqp, lambda _, queue: queue.get(timeout=60))
    return sql(urls.postgres, "SELECT note FROM orders"), message.body


def test_servers_are_private_durable_and_leave_nothing_running(state, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "mail-secret")
    monkeypatch.setenv("RABBITMQ_NODE_PORT", "1")
    with services(state) as urls:
        pids = running_in(state)
        addresses = listening_addresses(pids)
        assert len(addresses) >= 4  # Postgres, AMQP, distribution, epmd
        assert set(addresses) <= {"0100007F", "00000000000000000000000001000000"}

        passwords = [urlsplit(url).password for url in (urls.postgres, urls.amqp)]
        visible = repr(urls) + "".join(proc_text(pid, name) for pid in pids for name in ("cmdline", "environ"))
        for secret in [*passwords, "mail-secret", (state / "rabbitmq/cookie").read_text()]:
            assert secret not in visible
        assert [path for path in [state, *state.rglob("*")] if path.lstat().st_mode & 0o077] == []
        assert tmp_path.stat().st_mode & 0o777 == 0o700

        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            sql(urls.postgres.replace(passwords[0], "wrong"), "SELECT 1")
        with pytest.raises(aio_pika.exceptions.AMQPError, match="ACCESS_REFUSED"):
            on_queue(urls.amqp.replace(f"mailferry:{passwords[1]}", "guest:guest"), None)

        for setting in ("fsync", "synchronous_commit", "full_page_writes"):
            assert sql(urls.postgres, f"SHOW {setting}") == "on"
        with pytest.raises(psycopg.DataError):
            sql(urls.postgres, "SELECT 'cell-value'::int")
        store(urls.postgres, urls.amqp)
        with services(state, broker=False) as visitor:
            assert visitor == urls
    assert_nothing_runs_in(state)
    assert "cell-value" not in (state / "postgres/server.log").read_text()
    assert (state / ".gitignore").read_text() == "*\n"

    moved = state.rename(tmp_path / "moved")
    with services(moved) as again:
        assert again == urls
        assert stored(again) == ("kept", b"kept")


def test_data_survives_killing_the_command_and_then_the_servers(state):
    with command(state, broker=True) as (process, (postgres, amqp)):
        store(postgres, amqp)
        process.kill()
    orphans = running_in(state)
    assert orphans

    said = []
    with services(state, exclusive=True, say=said.append) as urls:
        assert not set(orphans) & set(running_in(state))
        assert stored(urls) == ("kept", b"kept")
        with locked(state / "turn.lock"):
            for dying in (Postgres(state / "postgres"), RabbitMQ(state / "rabbitmq")):
                processes.send(dying.marks[0], signal.SIGKILL)
                wait_until(lambda dying=dying: not dying.is_running())
        wait_until(lambda: answers(urls.postgres) and RabbitMQ(state / "rabbitmq").is_ready(), 120, 0.2)
        assert stored(urls) == ("kept", b"kept")
    assert "Private Postgres has stopped. Starting it again." in said
    assert_nothing_runs_in(state)


def test_a_first_start_that_was_killed_is_begun_again(state):
    with subprocess.Popen([sys.executable, "-c", COMMAND, state, "True"], stdout=subprocess.DEVNULL) as process:
        wait_until((state / "postgres/data.partial/PG_VERSION").exists, 120, 0.005)
        process.kill()
    with services(state) as urls:
        store(urls.postgres, urls.amqp)
        assert stored(urls) == ("kept", b"kept")
    assert_nothing_runs_in(state)


def test_servers_stop_even_if_their_folder_was_deleted(state, tmp_path):
    with services(state, broker=False):
        shutil.rmtree(state)
    assert_nothing_runs_in(tmp_path)


def test_a_reused_process_id_and_a_taken_port_are_harmless(state):
    with services(state, broker=False) as before:
        sql(before.postgres, "CREATE TABLE orders AS SELECT 'kept' AS note")
        pid_file = state / "postgres/data/postmaster.pid"
        _, *rest = pid_file.read_text().splitlines()
        Postgres(state / "postgres").kill()
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
        socket.create_server(("127.0.0.1", urlsplit(before.postgres).port)),
    ):
        pid_file.write_text("\n".join([str(bystander.pid), *rest]))
        with services(state, broker=False) as after:
            assert after.postgres != before.postgres
            assert sql(after.postgres, "SELECT note FROM orders") == "kept"
        assert bystander.poll() is None


def test_one_run_at_a_time_and_the_last_user_out_stops_the_servers(state):
    with command(state, broker=False) as (process, _):
        with pytest.raises(ConfigError, match="another `mailferry run`"), services(state, exclusive=True):
            pass
        with services(state, broker=False) as urls:
            assert urls.amqp == ""
            assert process.communicate("\n")[0] == "finished\n"
            assert answers(urls.postgres)
    assert_nothing_runs_in(state)


def test_ctrl_c_does_not_reach_the_servers(state):
    with command(state, broker=False) as (process, _):
        assert process.pid not in {os.getsid(pid) for pid in processes.find(Postgres(state / "postgres").marks[0])}
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "finished\n"
    assert_nothing_runs_in(state)


def test_a_copy_of_the_state_leaves_the_original_running(state, tmp_path):
    with services(state, broker=False):
        pass
    copy = shutil.copytree(state, tmp_path / "copy")
    with services(state, broker=False) as original:
        with services(copy, broker=False) as copied:
            assert copied.postgres != original.postgres
            assert answers(copied.postgres)
        assert answers(original.postgres)


def test_data_held_by_an_invisible_server_is_left_alone(state, monkeypatch):
    monkeypatch.setattr(server, "_EXIT_SECONDS", 0.1)
    with (
        locked(Postgres(state / "postgres").folder / "in-use.lock"),
        pytest.raises(ConfigError, match="in use by a server"),
        services(state, broker=False),
    ):
        pass
    assert not (state / "postgres/data").exists()


def test_a_server_that_cannot_start_says_why_and_takes_the_other_down(state):
    data = Postgres(state / "postgres").folder / "data"
    data.mkdir()
    with pytest.raises(ConfigError, match=r"(?s)Postgres: it did not start.*postgresql\.conf"), services(state):
        pass
    assert_nothing_runs_in(state)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has to change user")
@pytest.mark.parametrize("way", list(unprivileged.WAYS))
def test_root_runs_postgres_either_way_on_the_same_data(state, monkeypatch, way):
    with services(state, broker=False) as urls:
        sql(urls.postgres, "CREATE TABLE orders AS SELECT 'kept' AS note")
    monkeypatch.setattr(unprivileged, "WAYS", {way: unprivileged.WAYS[way]})
    try:
        unprivileged.unprivileged(Postgres.program.prefix / "bin/postgres", state)
    except ConfigError:
        pytest.skip(f"{way} is not permitted here")
    with services(state, broker=False) as urls:
        assert sql(urls.postgres, "SELECT note FROM orders") == "kept"
    with services(state / "new", broker=False) as urls:
        assert answers(urls.postgres)
    assert state.stat().st_mode & 0o777 == 0o700


def test_only_installing_needs_the_extra(state, tmp_path, monkeypatch):
    Postgres.program.install(print)
    monkeypatch.setitem(sys.modules, "rattler", None)
    with services(state, broker=False) as urls:
        assert answers(urls.postgres)
    monkeypatch.setenv("MAILFERRY_CACHE", str(tmp_path / "empty"))
    with pytest.raises(ConfigError, match="needs the `embedded` extra"), services(state):
        pass


def test_a_killed_install_is_finished_by_the_next_command(state, tmp_path, monkeypatch):
    monkeypatch.setenv("MAILFERRY_CACHE", str(tmp_path / "a cache"))
    prefix = Postgres.program.prefix
    with subprocess.Popen([sys.executable, "-c", COMMAND, state, "False"], stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: any(prefix.parent.glob("*.partial/packages/*")), 120, 0.005)
        process.kill()
    assert not prefix.exists()
    with services(state, broker=False) as urls:
        assert sql(urls.postgres, "SHOW server_version").startswith("18.")
        assert sql(urls.postgres, "SELECT '2026-07-01Z'::timestamptz AT TIME ZONE 'Europe/Berlin'").hour == 2
    assert not list(prefix.parent.glob("*.partial"))
    shutil.rmtree(prefix)


def test_the_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("MAILFERRY_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert programs.cache_folder() == tmp_path / "mailferry"


def test_a_state_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match=r"cannot use .*file/\.mailferry"), services(tmp_path / "file/.mailferry"):
        pass
