"""Public emails and tables with known answers, through `mailferry parse`."""

import base64
import json
from hashlib import sha256
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mailferry.cli import app
from mailferry.config.reading import Reading
from mailferry.contracts.rows import decode_rows
from mailferry.extract.emails import extract_any

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"


def answers(folder, having=None):
    path = CORPUS / folder / "expected.json"
    if not path.exists():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason="../shared/corpus is not there"))]
    return [
        pytest.param(CORPUS / folder / name, answer, id=name)
        for name, answer in json.loads(path.read_text(encoding="utf-8")).items()
        if having is None or having in answer
    ]


def parse(path, *options):
    result = CliRunner().invoke(app, ["parse", str(path), *options])
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout_bytes.splitlines()]


@pytest.mark.parametrize(("path", "answer"), answers("mail"))
def test_subject_and_sender(path, answer):
    (record,) = parse(path, "--format", "email")
    found = {"subject": record["Subject"], "from": (record["From"] or "").rpartition("<")[2].removesuffix(">")}
    assert {key: found[key] or None for key in found if key in answer} == {
        key: answer[key] for key in found if key in answer
    }


@pytest.mark.parametrize(("path", "answer"), answers("mail", having="attachments"))
def test_attachments(path, answer):
    records = parse(path, "--format", "attachments")
    found = [{"filename": record["Filename"], "size": record["Size"], "sha256": record["Sha256"]} for record in records]
    assert found == answer["attachments"]
    for record in records:
        assert sha256(base64.b64decode(record["AttachmentRaw"] or "")).hexdigest() == record["Sha256"]


@pytest.mark.parametrize(("path", "answer"), answers("mail", having="forwarded_attachments"))
def test_a_filter_finds_forwarded_attachments(path, answer):
    expected = answer["forwarded_attachments"]
    reading = Reading(format="attachments", attachment=[file["filename"] for file in expected])
    rows = [
        row for table in extract_any(path.name, path.read_bytes(), reading).tables for row in decode_rows(table.rows)
    ]
    assert [{"filename": row[4], "size": int(row[5]), "sha256": row[6]} for row in rows] == expected


@pytest.mark.parametrize(("path", "answer"), answers("tables"))
def test_tables(path, answer):
    rows = [row for row in answer["rows"] if any(row)]
    records = parse(path)
    assert [[as_text(cell) for cell in record.values()] for record in records] == rows
    assert all(list(record) == column_names(answer["header"]) for record in records)


def as_text(cell):
    return "" if cell is None else cell


def column_names(header):
    """Headings are trimmed; a blank one is named for its place, and a repeat is numbered."""
    trimmed = [heading.strip() or f"column_{place}" for place, heading in enumerate(header, 1)]
    repeats = [trimmed[: place + 1].count(name) for place, name in enumerate(trimmed)]
    return [name if repeat == 1 else f"{name}_{repeat}" for name, repeat in zip(trimmed, repeats, strict=True)]
