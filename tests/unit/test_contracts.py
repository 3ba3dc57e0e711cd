"""The published contracts are those of the code."""

import json

import pytest
from jsonschema import Draft202012Validator

from contracts import generate
from mailferry.contracts import delivery, envelope, events

EXAMPLES = generate.examples()


def published(path):
    return (generate.FOLDER / path).read_text()


def test_the_folder_has_not_drifted():
    found = {str(path.relative_to(generate.FOLDER)): path.read_text() for path in generate.FOLDER.rglob("*.json")}
    assert found == generate.files(), "run: python contracts/generate.py"


def test_every_message_is_published_on_a_channel():
    messages = {
        *events.Event.__subclasses__(),
        *(each for each in vars(delivery).values() if _defined_in(delivery, each)),
    }
    assert messages | {envelope.Envelope, envelope.Outcome} == set(map(type, EXAMPLES.values()))
    assert {name for channel in generate.channels() for name in channel.messages} == set(EXAMPLES)


def _defined_in(module, value):
    return isinstance(value, type) and value.__module__ == module.__name__


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_suits_its_schema_and_the_code_reads_it(name):
    schema, example = json.loads(published(f"schemas/{name}.json")), published(f"examples/{name}.json")
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    validator.validate(json.loads(example))
    contract = type(EXAMPLES[name])
    read = contract.from_json if issubclass(contract, events.Event) else contract.model_validate_json
    assert read(example.encode()) == EXAMPLES[name]
    if "version" in schema["properties"]:
        assert not validator.is_valid(json.loads(example) | {"version": 2})


@pytest.mark.parametrize(
    "message",
    [
        b"",
        b"[]",
        b'{"reader": "\xff", "emails": []}',
        b'{"reader": "orders", "emails": [], "version": 2}',
        b'{"reader": "orders", "emails": [], "type": "private words"}',
        b'{"reader": "orders", "emails": [{"id": "private words"}]}',
        b'{"reader": "orders", "emails": [], "other": ' + b"[" * 100_000,
    ],
    ids=range(7),
)
def test_a_message_that_fits_no_contract_is_refused_without_being_quoted(message):
    with pytest.raises(events.Unreadable) as refusal:
        events.EmailMatched.from_json(message)
    assert "private" not in str(refusal.value)


def test_an_event_may_have_members_that_this_version_does_not_know():
    message = b'{"reader": "orders", "emails": [{"id": 1, "import_id": "a", "dispatch": 1, "new": 1}], "new": 2}'
    assert [email.id for email in events.EmailMatched.from_json(message).emails] == [1]
