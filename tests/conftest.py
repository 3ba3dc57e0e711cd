"""Real servers for every test that asks. The imports are late so that unit tests do not pay for them."""

import shutil
import tempfile
from pathlib import Path

import pytest

_FOLDER = pytest.StashKey[Path]()


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.stash[_FOLDER] = Path(config.workerinput["servers"])
    else:
        config.stash[_FOLDER] = folder = Path(tempfile.mkdtemp(prefix="mailferry-servers-"))
        config.add_cleanup(lambda: _remove_servers(folder))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["servers"] = str(node.config.stash[_FOLDER])


def _remove_servers(folder):
    if any(folder.iterdir()):
        from tests.services.shared import SharedServers

        SharedServers(folder).remove()
    else:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def shared_servers(pytestconfig):
    from tests.services.shared import SharedServers

    return SharedServers(pytestconfig.stash[_FOLDER])


@pytest.fixture
def postgres_url(shared_servers):
    """An empty database."""
    from tests.services.postgres import fresh_database

    with fresh_database(shared_servers.postgres()) as url:
        yield url


@pytest.fixture
def amqp_url(shared_servers):
    """An empty virtual host."""
    from tests.services.rabbitmq import fresh_vhost

    with fresh_vhost(*shared_servers.rabbitmq()) as url:
        yield url


@pytest.fixture(scope="session")
def dovecot(shared_servers):
    """The shared mail server. A test that stops or configures one makes its own `Dovecot`."""
    return shared_servers.dovecot()


@pytest.fixture
def mailbox(dovecot):
    """A new account with an empty INBOX."""
    return dovecot.mailbox()


@pytest.fixture
def site(tmp_path, postgres_url, amqp_url, mailbox):
    """An installation with its own ledger, queues and mail account. What it starts is stopped afterwards."""
    from tests.services.site import Site

    site = Site(tmp_path, postgres_url, amqp_url, mailbox)
    yield site
    site.stop()
    print(site.log())
