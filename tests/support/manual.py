"""The manual's pages, and the commands in them."""

import re
from typing import NamedTuple

from support.programs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = sorted(path.stem for path in ROOT.glob("*/cli/gguf-*.c"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(\w+=\S+ )*(gguf-[\w-]+|make|cc|python3|sudo|(scripts|build|\.ci|\.)/\S+) .+")
# Such as `gguf-inspect --check`, which names an option and lacks a model.
MENTION = re.compile(r"gguf-\w+( --?[a-z][\w-]*)+")


class Session(NamedTuple):
    """Commands that a reader would type one after another."""

    place: str
    commands: list


def prose(page):
    """The page with its fenced blocks left blank."""
    return FENCE.sub(lambda block: "\n" * block[0].count("\n"), page.read_text())


def spans(page):
    """Each piece of inline code, after the number of its line."""
    text = prose(page)
    return [(_line_of(found), found[1].replace("\n", " ")) for found in re.finditer(r"`([^`]+)`", text)]


def _line_of(found):
    return found.string.count("\n", 0, found.start()) + 1


def _commands(language, block):
    lines = block.replace("\\\n", "").splitlines()
    if language == "sh":
        return [line for line in lines if line.strip() and not line.startswith("#")]
    return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]


def sessions():
    """A block of shell, the `$ ` lines of a transcript, or one inline command."""
    for page in PAGES:
        found = [(_line_of(block), _commands(*block.groups())) for block in FENCE.finditer(page.read_text())]
        found += [(line, [code]) for line, code in spans(page) if COMMAND.match(code) and not MENTION.fullmatch(code)]
        yield from (Session(f"{page.name}:{line}", commands) for line, commands in sorted(found) if commands)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
