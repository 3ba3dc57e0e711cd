"""However a run is stopped, it leaves no process behind and the next one finishes its work."""

import os
import signal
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
