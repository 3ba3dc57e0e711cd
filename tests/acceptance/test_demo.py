"""The demo, as a newcomer runs it."""

import signal
import sys
import tempfile
from pathlib import Path

import pytest

from mailferry.embedded.processes import find
from mailferry.errors import ConfigError
from mailferry.operations.demo.installation import installation
from tests.services import wait_until
from tests.services.site import Site


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def newcomer(tmp_path, scratch):
    """Whose own configuration and variables would each stop a `run`."""
    site = Site(tmp_path)
    (tmp_path / "mailferry.toml").write_text("not TOML")
    site.environment |= {
        "TMPDIR": str(scratch),
        "MAILFERRY_POSTGRES_URL": "not a URL",
        "MAILFERRY_CONFIG": "missing.toml",
        "MAILFERRY_HEALTH_PORT": "not a port",
    }
    yield site
    site.stop()


def processes_in(folder):
    def works_there(process):
        try:
            return (process / "cwd").readlink().is_relative_to(folder)
        except OSError:
            return False

    return [*filter(works_there, Path("/proc").glob("[0-9]*")), *find(str(folder))]


def test_the_demo_shows_rows_position_and_dead_letter_and_leaves_nothing(newcomer, scratch):
    shown = " ".join(newcomer.cli("demo").stdout.split())

    assert "00417 Olive oil 12 7.95" in shown
    assert "00419 Crème fraîche 6 2.45" in shown
    assert "00424 Oat milk 48 1.85" in shown
    assert "Basil" not in shown  # the sound row of the broken email
    assert "dead letter" in shown
    assert '"tuesday.csv"' in shown
    assert "6 rows" in shown
    assert "Position 103, held until email 104" in shown
    assert "mailferry init" in shown
    assert not processes_in(scratch)
    assert not list(scratch.iterdir())
    assert [path.name for path in newcomer.folder.iterdir()] == ["mailferry.toml"]


def test_ctrl_c_while_the_demo_starts_leaves_nothing(newcomer, scratch):
    demo = newcomer.start("demo")
    wait_until(lambda: list(scratch.glob("*/.mailferry/postgres/data/postmaster.pid")), 120)
    assert processes_in(scratch)
    demo.send_signal(signal.SIGINT)

    assert demo.wait(60) == 130
    assert "Traceback" not in newcomer.log()
    assert not processes_in(scratch)
    assert not list(scratch.iterdir())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymap", None)
    with pytest.raises(ConfigError, match="needs the `demo` extra"), installation(print):
        pass
