"""The Rust sources as the architecture's checks see them: modules, and what each imports."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ModulePath = tuple[str, ...]

COMMENT_OR_TEXT = re.compile(r'//[^\n]*|\br(#+)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.DOTALL)
INLINE_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{.*", re.DOTALL)
USE = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
DEFINITION = re.compile(r"^pub\S* (?:async )?(?:struct|enum|trait|type|fn|const|static) (\w+)", re.MULTILINE)


def code_of(file: Path) -> str:
    """Without comments, literal text and unit tests."""
    return INLINE_TESTS.sub("", COMMENT_OR_TEXT.sub("", file.read_text()))


def product_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*.rs") if file.name != "tests.rs")


def expand(tree: str) -> Iterator[ModulePath]:
    """The paths in the tree of a `use`, such as `a::{b, c::d}`."""
    tree = re.sub(r"\s+as \w+|\s", "", tree)
    group = re.search(r"([\w:]*)\{([^{}]*)\}", tree)
    if group:
        members = ",".join(group[1] + member for member in group[2].split(",") if member)
        yield from expand(tree[: group.start()] + members + tree[group.end() :])
    else:
        yield from (tuple(path.removesuffix("::self").split("::")) for path in tree.split(",") if path)


@dataclass
class Module:
    defines: set[str]
    imports: list[ModulePath] = field(default_factory=list)
    exports: list[ModulePath] = field(default_factory=list)


class Crate:
    def __init__(self, source: Path) -> None:
        self.modules: dict[ModulePath, Module] = {}
        for file in product_files(source):
            parts = file.relative_to(source).with_suffix("").parts
            self.modules[parts[:-1] if parts[-1] in ("lib", "main", "mod") else parts] = read_module(code_of(file))

    def home(self, start: ModulePath, path: ModulePath) -> ModulePath | None:
        """The module that defines what a path names, through any re-exports. None if it is in another crate."""
        if path[0] not in ("crate", "super", "self") and (*start, path[0]) not in self.modules:
            return None
        here = start
        for step in path:
            if step == "crate":
                here = ()
            elif step == "super":
                here = here[:-1]
            elif (*here, step) in self.modules:
                here = (*here, step)
            elif step != "self":
                found = self.exported(here, step)
                if found == here or found is None:
                    return found
                here = found
        return here

    def exported(self, module: ModulePath, name: str) -> ModulePath | None:
        for path in self.modules[module].exports + self.modules[module].imports:
            if path[-1] == name:
                return self.home(module, path)
            if path[-1] == "*":
                origin = self.home(module, path[:-1])
                if origin is not None and name in self.modules[origin].defines:
                    return origin
        return module

    def imports(self) -> set[tuple[ModulePath, ModulePath]]:
        """A re-export is no import: whoever uses the name depends on the module that defines it."""
        pairs = ((name, self.home(name, path)) for name, module in self.modules.items() for path in module.imports)
        return {(user, used) for user, used in pairs if used is not None and used != user}

    def circle(self) -> list[str]:
        """Files that import each other, or else folders that do. Empty if there are none."""
        files: TopologicalSorter[ModulePath] = TopologicalSorter()
        folders: TopologicalSorter[ModulePath] = TopologicalSorter()
        for user, used in sorted(self.imports()):
            files.add(user, used)
            depth = next((depth for depth, pair in enumerate(zip(user, used, strict=False)) if pair[0] != pair[1]), -1)
            if depth >= 0:
                folders.add(user[: depth + 1], used[: depth + 1])
        try:
            files.prepare()
            folders.prepare()
        except CycleError as error:
            return ["::".join(module) or "crate" for module in reversed(error.args[1])]
        return []


def read_module(code: str) -> Module:
    module = Module(set(DEFINITION.findall(code)))
    body = USE.sub("", code)
    for visibility, tree in USE.findall(code):
        for path in expand(tree):
            if visibility:
                module.exports.append(path)
            if not visibility or (path[-1] != "*" and re.search(rf"(?<!mod )\b{path[-1]}\b", body)):
                module.imports.append(path)
    module.imports += [tuple(path.split("::")) for path in re.findall(r"(?<![\w:])[a-z_]+(?:::\w+)+", body)]
    return module
