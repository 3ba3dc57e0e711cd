"""The page for people moving from other products names only options that exist."""

import re
from pathlib import Path
from typing import get_args

from mailferry.config.readers import Reader
from mailferry.config.servers import Server
from mailferry.config.settable import SETTABLE
from mailferry.config.writers import WriterOptions

PAGE = (Path(__file__).parents[3] / "docs/migrating.md").read_text()
ROWS = [line.split(" | ") for line in PAGE.splitlines() if line.startswith("| ")]


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        yield prefix + (field.alias or name)
        if hasattr(field.annotation, "model_fields"):
            yield from keys(field.annotation, f"{prefix}{name}.")


def test_every_equivalent_is_a_real_option():
    real = set(keys(Reader))
    for prefix, union in (("servers.", Server), ("writers.", WriterOptions)):
        real.update(key for model in get_args(get_args(union)[0]) for key in keys(model, prefix))
    named = {key for row in ROWS if len(row) == 3 for key in re.findall(r"`([a-z_.]+)(?: = [^`]+)?`", row[1])}
    assert len(named) > 50
    assert named - real == {"files", "webhook", "amqp"}  # kinds of writer


def test_every_runtime_setting_can_be_set():
    named = [row[1].strip("` |") for row in ROWS if row[0].endswith("Attribute`")]
    assert len(named) == 13
    assert set(named) <= set(SETTABLE)
