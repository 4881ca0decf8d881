"""Rewrites the generated parts of the reference from the command's help, the JSON Schema and the templates.

reference.py BINARY

A part is a comment that names it, such as `<!-- keys: SourceEntry -->`, and what follows up to `<!-- end -->`.
The schema does not say what a key means, so the last column of a table of keys is written by hand, and is kept.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

REPOSITORY = Path(__file__).resolve().parents[1]
PAGES = [REPOSITORY / "docs" / name for name in ["commands.md", "definition.md", "parameters.md"]]
PART = re.compile(r"^(<!-- (\w+): (\S+) -->\n)(.*?)^(?=<!-- end -->)", re.MULTILINE | re.DOTALL)
SCHEMA = json.loads((REPOSITORY / "infra/tidemark.schema.json").read_text())
ENTRIES = {"Document": SCHEMA, **SCHEMA["definitions"]}
TYPES = {"array": "list", "object": "map", "string": "text", "integer": "integer", "boolean": "`true`, `false`"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in [header, *rows]]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def accepted(schema: dict[str, Any]) -> str:
    """What a key takes: its allowed words, or else its type."""
    if "$ref" in schema:
        return accepted(ENTRIES[schema["$ref"].rpartition("/")[2]])
    if "enum" in schema or "const" in schema:
        return code(schema.get("enum") or [schema["const"]])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return ", ".join(accepted(option) for option in options if option.get("type") != "null")
    return next(word for name, word in TYPES.items() if name in schema["type"])


def meanings(written: str) -> list[tuple[str, str]]:
    return re.findall(r"^\| `(\w+)` \|[^|]*\| (.+) \|$", written, re.MULTILINE)


def keys(entry: str, written: str) -> str:
    properties = ENTRIES[entry]["properties"]
    rows = [(f"`{key}`", accepted(properties[key]), meaning) for key, meaning in meanings(written)]
    return table(["Key", "Takes", "Meaning"], rows)


def check_each_key_has_one_row(page: str) -> None:
    parts = [(entry, written) for _, kind, entry, written in PART.findall(page) if kind == "keys"]
    rows = Counter(f"{entry}.{key}" for entry, written in parts for key, _ in meanings(written))
    wanted = Counter(f"{entry}.{key}" for entry, schema in ENTRIES.items() for key in schema.get("properties", {}))
    if rows != wanted:
        raise ValueError(f"docs/definition.md needs rows for {list(wanted - rows)}, and not for {list(rows - wanted)}")


def template(name: str) -> dict[str, Any]:
    # This loader passes over CloudFormation's tags, and leaves every value as text.
    return dict(yaml.load((REPOSITORY / name).read_text(), yaml.BaseLoader))


def parameters(name: str) -> str:
    def row(parameter: str, settings: dict[str, Any]) -> list[str]:
        default = settings.get("Default")
        meaning = re.sub(r"arn:[\w:/-]+", r"`\g<0>`", settings["Description"])
        if "MinValue" in settings and "MaxValue" in settings:
            meaning += f" It can be from {settings['MinValue']} to {settings['MaxValue']}."
        if (allowed := settings.get("AllowedValues")) and allowed != ["true", "false"]:
            meaning += f" It is one of {', '.join(allowed)}."
        return [f"`{parameter}`", "Required" if default is None else f"`{default}`" if default else "None", meaning]

    return table(["Parameter", "Default", "Meaning"], (row(*pair) for pair in template(name)["Parameters"].items()))


class Help:
    """What `tidemark COMMAND -h` prints."""

    def __init__(self, binary: Path, path: Sequence[str] = ()) -> None:
        self.binary, self.path = binary, path
        # With no environment, since the help shows the value of TIDEMARK_STACK.
        self.text = subprocess.run([binary, *path, "-h"], env={}, capture_output=True, text=True, check=True).stdout

    def listed(self, title: str) -> list[tuple[str, str]]:
        lines = "".join(re.findall(rf"^{title}:\n((?: .*\n)+)", self.text, re.MULTILINE))
        return re.findall(r"^ +(\S+(?: \S+)*) *(.*)", lines, re.MULTILINE)

    def own_arguments(self, shared: Iterable[str]) -> str:
        found = [*self.listed("Arguments"), *self.listed("Options")]
        rows = [(f"`{name}`", meaning.replace("=]", "]")) for name, meaning in found if name not in shared and meaning]
        return table(["Argument", "Meaning"], rows) if rows else ""

    def commands(self, shared: Sequence[str]) -> str:
        """A section for each command at or below this one."""
        if below := [name for name, _ in self.listed("Commands") if name != "help"]:
            return "\n".join(Help(self.binary, [*self.path, name]).commands(shared) for name in below)
        about, usage = self.text.split("\n\n")[:2]
        usage = usage.removeprefix("Usage: ").replace(" [OPTIONS]", "")
        paragraphs = [f"### {' '.join(self.path)}\n", f"`{usage}`\n", f"{about}.\n", self.own_arguments(shared)]
        return "\n".join(filter(None, paragraphs))


def generated(page: Path, binary: Path) -> str:
    """The page as it should be."""

    def part(match: re.Match[str]) -> str:
        comment, kind, name, written = match.groups()
        if kind == "keys":
            text = keys(name, written)
        elif kind == "parameters":
            text = parameters(name)
        elif name == "options":
            text = Help(binary).own_arguments(shared=[])
        else:
            top = Help(binary)
            text = top.commands(shared=[option for option, _ in top.listed("Options")])
        return f"{comment}\n{text}\n"

    if page.name == "definition.md":
        check_each_key_has_one_row(page.read_text())
    return PART.sub(part, page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(generated(page, Path(sys.argv[1]).resolve()))
