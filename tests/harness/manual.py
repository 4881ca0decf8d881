"""The examples in the README and the docs."""

import re
import shlex

from harness.command import Command
from harness.machine import REPOSITORY

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{page.name}" for page in (REPOSITORY / "docs").glob("*.md"))]
TUTORIAL = "docs/tutorial.md"


def sections(page: str) -> dict[str, str]:
    """By heading, or by the bold words that open a paragraph of the README."""
    found: dict[str, str] = {}
    heading, is_code = "", False
    for line in (REPOSITORY / page).read_text().splitlines(keepends=True):
        is_code ^= line.startswith("```")
        if not is_code and (opening := re.match(r"#+ (.*)|\*\*(\w+ it)\*\*", line)):
            heading = opening[1] or opening[2]
        found[heading] = found.get(heading, "") + line
    return found


def fenced(text: str) -> list[tuple[str, str]]:
    """Each block of code, after its language."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)


def blocks(text: str, language: str) -> list[str]:
    return [block for found, block in fenced(text) if found == language]


def transcripts(page: str) -> list[str]:
    """The headings of the sections that show commands with their output."""
    return [heading for heading, text in sections(page).items() if blocks(text, "console")]


def commands(text: str) -> list[str]:
    """The arguments of each line that calls `tidemark`."""
    return re.findall(r"^tidemark (.*)", "".join(blocks(text, "sh")), flags=re.MULTILINE)


def follow(command: Command, page: str, heading: str, replacements: dict[str, str] | None = None) -> str:
    """Runs a section's commands, which must succeed, and returns what they print."""
    lines, output = commands(sections(page)[heading]), ""
    assert lines, f"{heading} has no commands"
    for line in lines:
        for example, ours in (replacements or {}).items():
            line = line.replace(example, ours)
        output += "".join(command.text(*shlex.split(line, comments=True)))
    return output
