"""However a run is stopped, it leaves no process behind and the next one finishes its work."""

import os
import signal
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from tests.services import wait_until
from tests.services.site import Site, order


def processes_in(folder):
    """Every process that a command starts works in or under the folder that it was started in."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(int(process.name))
        except OSError:
            continue
    return found


def test_a_backlog_survives_sigterm_ctrl_c_and_kill(site, mailbox):
    site.configure(batch_size=2, max_open_emails=8)
    mailbox.deliver_many(order(number) for number in range(300))

    for send, number, status in ((os.kill, signal.SIGTERM, 0), (os.killpg, signal.SIGINT, 0), (os.kill, 9, -9)):
        before = len(site.ids())
        run = site.start("run")
        wait_until(lambda before=before: len(site.ids()) > before, 60)
        send(run.pid, number)
        assert run.wait(30) == status
        wait_until(lambda: not processes_in(site.folder), 0.1 if status == 0 else 30)

    assert len(site.ids()) < 300
    site.configure()
    site.drain()
    assert site.ids() == list(range(300))
    assert "Traceback" not in site.log()


@pytest.mark.parametrize(
    ("started_as", "module", "landing"),
    [
        ("script", "typer", "interrupt()"),
        ("module", "typer", "interrupt()"),
        ("module", "mailferry.app", "exec('interrupt()')"),
        ("module", "mailferry.app", "type('Class', (), {'field': Field()})"),
        ("module", "mailferry.app", "Finalized(); time.sleep(20)"),
    ],
)
def test_ctrl_c_during_the_imports_exits_quietly(tmp_path, started_as, module, landing):
    (tmp_path / "sitecustomize.py").write_text(
        textwrap.dedent(f"""
            import signal, sys, time
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
            def interrupt(*_): signal.raise_signal(signal.SIGINT)
            class Field: __set_name__ = interrupt
            class Finalized: __del__ = interrupt
            class Finder:
                def find_spec(name, *_):
                    if name == "{module}": {landing}
            sys.meta_path.insert(0, Finder)
        """)
    )
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    home, function = project["scripts"]["mailferry"].split(":")
    start = {"script": ["-c", f"from {home} import {function}; {function}()"], "module": ["-m", "mailferry"]}

    result = subprocess.run(
        [sys.executable, *start[started_as], "run"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=60,
    )

    assert (result.returncode, result.stdout, result.stderr) == (130, "", "")


@pytest.mark.timeout(400)  # the first use downloads the servers
def test_with_no_services_named_a_run_brings_its_own_and_refuses_a_second(tmp_path, mailbox):
    site = Site(tmp_path, mailbox=mailbox)
    site.configure()
    mailbox.deliver(order(1, 2))
    try:
        run = site.start("run")
        wait_until(lambda: mailbox.flags()[1], 300)
        assert str(tmp_path / ".mailferry") in site.log()
        assert "another `mailferry run`" in site.drain(expect=2).stderr
    finally:
        site.stop()
    assert run.returncode == 0
    assert processes_in(tmp_path) == []
    assert site.json("sql", "SELECT id FROM orders ORDER BY id") == [{"id": "1"}, {"id": "2"}]


def test_a_signal_that_does_not_interrupt_the_wait_still_stops_the_run():
    program = """if True:
        import signal, threading, time
        from mailferry.operations.supervising import supervise
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Timer(0.5, signal.raise_signal, [signal.SIGTERM]).start()  # to its own thread, not the waiting one
        try:
            supervise({"worker": lambda: time.sleep(600)})
        except KeyboardInterrupt:
            print("stopped")
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30).stdout == b"stopped\n"
