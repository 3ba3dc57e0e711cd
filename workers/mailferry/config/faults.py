"""Puts pydantic's complaints in the terms of the configuration file: the key, the fault and the fix."""

import difflib
from typing import Any

from pydantic_core import ErrorDetails

from mailferry.config.configuration import Configuration
from mailferry.config.mail_servers import MailServer
from mailferry.config.readers import OnSuccess, Reader
from mailferry.config.values import Options

# A key that is added at the end of the file lands in whichever table came last.
_HOMES: dict[type[Options], str] = {
    Reader: "straight under [readers.NAME], above the next header",
    OnSuccess: "inside a reader's on_success = { ... }",
    MailServer: "under [servers.NAME]",
}


def explain(fault: ErrorDetails, document: Any) -> str:
    key = _key(fault, document)
    context = fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            return f"{key}: unknown key. {_advice(str(fault['loc'][-1]), at_top=len(fault['loc']) == 1)}"
        case "dict_type" | "model_type" | "model_attributes_type":
            return _not_a_table(fault, key)
        case "missing":
            return f"{key}: is required. Add it"
        case "tuple_type" if isinstance(fault["input"], dict):
            return f"{key}: should be a list of tables. Give its header double brackets, as in [[{key}]]"
        case "string_type" if not isinstance(fault["input"], dict | list):
            return f"{key}: should be text. Put it in quotes"
        case "union_tag_not_found":
            return f"{key}.{context['discriminator'].strip(chr(39))}: is required. Add it"
        case "union_tag_invalid":
            return f"{key}.{context['discriminator'].strip(chr(39))}: should be one of {context['expected_tags']}"
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    message = message.replace("a valid tuple", "a list")
    return f"{key}: {message}" if key else message


def _advice(unknown: str, *, at_top: bool) -> str:
    known = set(Configuration.model_fields) if at_top else _option_names(Options)
    if at_top or unknown not in _option_names(Options):
        close = ["from"] if unknown == "sender" else difflib.get_close_matches(unknown, known, n=1, cutoff=0.7)
        if close:
            return f'Perhaps "{close[0]}" was meant'
    if unknown == "writers":
        return "Write its header as [[readers.NAME.writers]]"
    home = next((home for model, home in _HOMES.items() if unknown in _own_names(model)), None)
    return f"Remove it, or move it {home}" if home else "Remove it, or move it"


def _not_a_table(fault: ErrorDetails, key: str) -> str:
    section, *below = fault["loc"]
    if isinstance(fault["input"], list) and any(isinstance(each, dict) for each in fault["input"]):
        return f"{key}: should be a table. Give its header single brackets, as in [{key}{'' if below else '.NAME'}]"
    if len(below) <= 1:
        return f"{section}: each needs a name. Write its header as [{section}.NAME]"
    return f"{key}: should be a table. Write it as {{ key = value }}"


def _key(fault: ErrorDetails, value: Any) -> str:
    """The fault's place in the user's terms: pydantic adds steps of its own for the members of a union."""
    key = ""
    for depth, step in enumerate(fault["loc"], 1):
        if isinstance(value, list) and isinstance(step, int):
            key, value = f"{key}[{step}]", value[step]
        elif isinstance(value, dict) and (step in value or (fault["type"] == "missing" and depth == len(fault["loc"]))):
            key, value = f"{key}.{step}", value.get(step)
    return key.removeprefix(".")


def _option_names(model: type[Options]) -> set[str]:
    return _own_names(model).union(*map(_option_names, model.__subclasses__()))


def _own_names(model: type[Options]) -> set[str]:
    return {field.alias or name for name, field in model.model_fields.items()}
