"""The manual names only commands, options, keys and pages that exist."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from mailferry.cli import app
from mailferry.config.file import ConfigFile
from tests.acceptance import option_tables

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
INVOKED = re.compile(r"(?:^|&& |\| |: |   )(?:\$ )?(?:\w+=\S+ +)*(?:\S*/bin/)?mailferry +(.+)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def command_lines(text):
    """What follows `mailferry` in code spans, and in the lines of shell blocks."""
    lines = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", FENCED.sub("", text))]
    for language, block in FENCED.findall(text):
        if language in ("sh", "bash", "shell", "console"):
            lines += block.replace("\\\n", "").splitlines()
    return [found[1] for line in lines if (found := INVOKED.search(line.strip()))]


def command_faults(line):
    words = shlex.split(line.replace("\\|", "|"), comments=True)
    command = COMMANDS
    while words and (word := words.pop(0).strip("[]")) not in ("|", ">", ">>", "2>", "<", "&&", "&"):
        options = {name: each for each in command.params for name in (*each.opts, *each.secondary_opts)}
        if re.match(r"--?[a-z]", word):
            name, _, value = word.partition("=")
            if name not in (*options, "--help"):
                yield f"mailferry {line}: no option {name}"
            elif name in options and not options[name].is_flag and not value:
                del words[:1]
        elif hasattr(command, "commands"):
            if word.isupper() or word == "...":
                return
            if unknown := set(word.split("|")).difference(command.commands):
                yield f"mailferry {line}: no command {min(unknown)}"
                return
            command = command.commands[word.split("|")[0]]


def toml_faults(block):
    """A fragment is given the servers and required keys that it leaves out."""
    document = tomllib.loads(block)
    servers = document.setdefault("servers", {})
    account = {"protocol": "imap", "host": "imap.example.com", "username": "intake"}
    for reader in document.get("readers", {}).values():
        servers.setdefault(reader.setdefault("server", next(iter(servers), "mail")), {})
    for name, server in servers.items():
        if "protocol" not in server:
            servers[name] = account | ({} if "oauth" in server else {"password": "secret"}) | server
    return ConfigFile(ROOT / "mailferry.toml", document).faults()


def link_faults(page, text):
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", FENCED.sub("", text))):
        if not re.match(r"\w+:", target):
            name, _, anchor = target.partition("#")
            linked = page.parent / name if name else page
            if not linked.exists() or (anchor and linked.suffix == ".md" and anchor not in anchors(linked)):
                yield target


def anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_commands_and_options_exist(page):
    assert [fault for line in command_lines(page.read_text()) for fault in command_faults(line)] == []


@each_page
def test_configuration_examples_load(page):
    blocks = [block for language, block in FENCED.findall(page.read_text()) if language == "toml"]
    assert [fault for block in blocks for fault in toml_faults(block)] == []


@each_page
def test_relative_links_resolve(page):
    assert list(link_faults(page, page.read_text())) == []


def test_mistakes_would_be_noticed():
    text = "`mailferry stats`\n```sh\nA=1 mailferry -c x emails list --frm a | less -S\n```\n[a](no.md) [b](#nowhere)"
    faults = [fault.rpartition(": ")[2] for line in command_lines(text) for fault in command_faults(line)]
    assert faults == ["no command stats", "no option --frm"]
    assert list(link_faults(PAGES[0], text)) == ["no.md", "#nowhere"]
    assert toml_faults("[readers.orders]\nfoldr = 'Orders'")


def test_every_command_is_in_the_reference():
    reference = (ROOT / "docs/commands.md").read_text()
    for name, command in COMMANDS.commands.items():
        for below in getattr(command, "commands", [""]):
            assert f"`mailferry {name} {below}".rstrip() in reference


def test_the_option_reference_matches_the_models():
    assert option_tables.PAGE.read_text() == option_tables.page(), "run: python -m tests.acceptance.option_tables"
