import json

from hypothesis import given, settings
from hypothesis import strategies as st

from mailferry.contracts.records import EML_FIELD_NAMES
from mailferry.writers.json_lines import json_lines
from mailferry.writers.layout import PIECE, Layout
from tests.integration.writers.samples import email, table

TEXT = st.text(st.sampled_from('ab"\\Nnt%s\t\n\r\x01\x1b\x7f\x85\x9b\u2028é€😀:,{'), max_size=6)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(TEXT, min_size=2, max_size=2, unique=True), st.lists(st.tuples(st.none() | TEXT, TEXT)), TEXT)
def test_any_text_reads_back_and_cannot_steer_a_terminal(columns, rows, subject):
    sent = table(columns, *rows)
    eml = email(1, subject=subject).eml
    lines = b"".join(json_lines(sent, eml)).decode().splitlines()
    names = (*columns, *EML_FIELD_NAMES)
    assert [json.loads(line) for line in lines] == [
        dict(zip(names, row + eml.values_for(sent), strict=True)) for row in rows
    ]
    assert all(line.isprintable() for line in lines)


def test_typed_numbers_keep_their_digits():
    types = {"d": "decimal", "b": "boolean"}
    sent = table("t,d,b", ["007", "12345678901234567890.10", "true"], ["", None, None], types=types)
    assert b"".join(json_lines(sent, None)) == (
        b'{"t":"007","d":12345678901234567890.10,"b":true}\n{"t":"","d":null,"b":null}\n'
    )
    assert next(json_lines(sent, None, ("b", "gone", "t"))).startswith(b'{"b":true,"gone":null,"t":"007"}\n')


def test_a_long_body_on_every_row_still_comes_in_bounded_pieces():
    sent, eml = table("a", *["1"] * 200), email(1, body="x" * PIECE).eml
    for pieces in (json_lines(sent, eml), Layout(("a",), ("a", "EML.Body")).pieces(sent, eml)):
        counts = [piece.count(b"\n") for piece in pieces]
        assert sum(counts) == 200
        assert max(counts) <= 32
