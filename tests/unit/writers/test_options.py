from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from pydantic import ValidationError

from mailferry.config.writers import FieldSelection
from mailferry.store.tls import verified
from mailferry.writers.selection import Selection
from tests.integration.writers.samples import OPTIONS, USUAL_EML


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"type": "postgres", "table": "orders", "url": {"env": "UNSET"}}, "postgres:orders"),
        ({"type": "csv", "path": "./out/orders.csv"}, "csv:out/orders.csv"),
        ({"type": "webhook", "url": "https://u:hush@erp.example/hush", "secret": "hush"}, "webhook:erp.example"),
        ({"type": "amqp", "exchange": "erp", "routing_key": "in"}, "amqp:erp/in"),
        ({"type": "stdout"}, "stdout"),
        ({"type": "stdout", "name": "mine"}, "mine"),
    ],
)
def test_names_hold_no_secret_and_no_mount_point(options, name):
    assert OPTIONS.validate_python(options, context={"folder": Path("/mounted")}).name == name


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"type": "postgres", "table": "t", "mode": "upsert"}, "needs key"),
        ({"type": "postgres", "table": "t", "key": "id"}, 'need mode = "upsert"'),
        ({"type": "postgres", "table": "t", "scope": "id"}, 'needs mode = "replace"'),
        ({"type": "postgres", "table": "t" * 64}, "63 bytes"),
        ({"type": "csv", "path": "a", "encoding": "utf-16"}, "extends ASCII"),
        ({"type": "amqp"}, "either queue"),
        ({"type": "amqp", "queue": "q", "success_path": "items[0].ok"}, "one value"),
    ],
)
def test_options_that_cannot_work_are_refused(options, advice):
    with pytest.raises(ValidationError, match=advice):
        OPTIONS.validate_python(options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["Id", "Kg [net]", *USUAL_EML]),
        ({"exclude": ["eml.*", "kg [net]"]}, ["Id"]),
        ({"fields": ["EML.Body", "id"]}, ["EML.Body", "Id"]),
        ({"fields": ["EML.Uidl", "*"]}, ["EML.Uidl", "Id", "Kg [net]", *USUAL_EML[1:]]),
        ({"include": "EML.Body"}, ["Id", "Kg [net]", *USUAL_EML[:-1], "EML.Body", "EML.Attachment"]),
    ],
)
def test_field_selection(options, expected):
    assert list(Selection(FieldSelection(**options)).of(("Id", "Kg [net]"))) == expected


@pytest.mark.parametrize(
    ("url", "mode"),
    [
        ("postgresql://db.example/shop", ["verify-full"]),
        ("postgresql://db.example/shop?sslmode=require", ["verify-full"]),
        ("postgresql://db.example/shop?sslmode=disable", ["disable"]),
        ("postgresql://localhost:5432,db.example:5432/shop", ["verify-full"]),
        ("postgresql://127.0.0.1/shop", None),
        ("postgresql:///shop?host=/run/postgresql", None),
    ],
)
def test_a_database_on_another_machine_is_verified_unless_its_url_opts_out(url, mode):
    assert parse_qs(urlsplit(verified(url)).query).get("sslmode") == mode
