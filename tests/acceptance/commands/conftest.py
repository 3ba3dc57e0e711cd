"""Commands run in this process, which costs far less than starting Python for each. Workers still get their own."""

import json
import os

import pytest
from typer.testing import CliRunner

from mailferry.cli import app


class Operator:
    def __call__(self, *arguments, expect=0, input=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert result.exit_code == expect, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def reader(self, name="orders"):
        return self.json("status")["readers"][name]


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """In an empty folder, with no services named."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("OTEL_") or name in ("MAILFERRY_CONFIG", "MAILFERRY_POSTGRES_URL", "MAILFERRY_AMQP_URL"):
            monkeypatch.delenv(name)
    return Operator()


@pytest.fixture
def mailferry(offline, site, monkeypatch):
    monkeypatch.setenv("MAILFERRY_POSTGRES_URL", site.postgres_url)
    monkeypatch.setenv("MAILFERRY_AMQP_URL", site.amqp_url)
    return offline
