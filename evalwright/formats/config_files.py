"""Reading evalwright.yaml and the files that it extends into one document, and writing one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalwright.core.errors import Place, Refusal, located
from evalwright.core.jsontext import dumps, is_number
from evalwright.core.notices import Notice, collect_warnings
from evalwright.core.text import quote
from evalwright.formats import config_lines
from evalwright.formats.readers import yaml_file
from evalwright.formats.readers.text import open_text
from evalwright.host.project import Project

MAX_FILES = 100
MAX_CHARS = 32 * 2**20
_REPLACE = "!replace"
_ALWAYS_NAMED = ("tests", "imports")
"""Lists whose items can be a bare name or path, so they merge by name even when that is all they hold."""
_KIND_FIELDS = {"agents": "kind", "graders": "type"}
_MAX_LINE_WIDTH = 116
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|0o[0-7]+")
"""What YAML 1.2 reads as a number. PyYAML would leave some of it unquoted, such as the commit 123e4567."""


@dataclass
class MergedConfig:
    """A config file laid over the files that it extends."""

    document: dict[str, Any] = field(default_factory=dict)
    origins: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """By section and name, the files that define or change an item."""
    files: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    """The text of each file, in the order of merging."""


@contextmanager
def with_lines(document: dict[str, Any], texts: Mapping[str, str]) -> Iterator[None]:
    """Make a refusal inside the block start with the file and the line that its keys lead to."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{config_lines.place_of(refusal.keys, document, texts)}: {refusal}") from None


def read(project: Project, path: str) -> MergedConfig:
    """Read a config file, with the files that it extends."""
    merged = MergedConfig()
    with collect_warnings() as warnings:
        _read_into(merged, project, project.file(path), extended_by=[])
    merged.warnings = warnings
    return merged


def _read_into(merged: MergedConfig, project: Project, path: Path, *, extended_by: list[str]) -> None:
    """Merge a file's bases, and then the file itself."""
    label = str(path.relative_to(project.root))
    chain = [*extended_by, label]
    if label in extended_by:
        raise Refusal(f"these files extend each other in a circle: {' -> '.join(chain[chain.index(label) :])}")
    if label in merged.files:
        return
    if len(merged.files) + len(extended_by) >= MAX_FILES:
        raise Refusal(f"a config can be made of at most {MAX_FILES} files")
    with located(label):
        text = _text(path)
        document = _document(text)
    with with_lines(dict(document), {label: text}):
        bases = _pop_bases(document, project, Path(label).parent)
    for base in bases:
        _read_into(merged, project, base, extended_by=chain)
    with with_lines(document, {label: text}):
        merged.document = merge(merged.document, document)
    merged.texts[label] = text
    merged.files.append(label)
    _note_origins(merged, document, label)


def _pop_bases(document: dict[str, Any], project: Project, folder: Path) -> list[Path]:
    """Take `extends` out of a document, and return the files that it names."""
    bases = document.pop("extends", [])
    if isinstance(bases, str):
        bases = [bases]
    if not isinstance(bases, list) or not all(isinstance(base, str) for base in bases):
        raise Refusal(f"extends should be a path or a list of paths, got {quote(bases)}").at("extends")
    paths = []
    for index, base in enumerate(bases):
        with located(Place.of("extends", "extends", index)):
            paths.append(project.file(str(folder / base)))
    return paths


def _note_origins(merged: MergedConfig, document: dict[str, Any], label: str) -> None:
    for section, items in document.items():
        if _is_replacement(items):
            merged.origins = {key: files for key, files in merged.origins.items() if key[0] != section}
        for name in _names(_unwrapped(items)):
            merged.origins.setdefault((section, name), []).append(label)


def _text(path: Path) -> str:
    with open_text(path, None) as file:
        text = file.read(MAX_CHARS + 1)
    if len(text) > MAX_CHARS:
        raise Refusal(f"has more than {MAX_CHARS:,} characters. Keep tests in files of their own, under imports.")
    return text


def _document(text: str) -> dict[str, Any]:
    document = yaml_file.load(text, tags={_REPLACE: lambda value: {_REPLACE: value}})
    if not isinstance(document, dict):
        raise Refusal(f"should be a map with sections such as agents and suites, got {quote(document)}")
    suites = _maps(_unwrapped(document.get("suites")))
    for holder in [document, *suites]:
        _expand_shorthand(holder)
    # A key that starts with x- holds anchors, and a section whose items are all commented out holds nothing.
    return {key: value for key, value in document.items() if value is not None and not key.startswith(("x-", "$"))}


def _maps(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _expand_shorthand(holder: dict[str, Any]) -> None:
    """Accept what people type: an empty list left blank, a number as a test's input, one linked suite."""
    for key in _ALWAYS_NAMED:
        if key in holder and holder[key] is None:
            del holder[key]
    for test in _maps(_unwrapped(holder.get("tests"))):
        test.update({key: dumps(test[key]) for key in ("name", "input") if is_number(test.get(key))})
    links = holder.get("links")
    if isinstance(links, dict):
        links.update({agent: [suites] for agent, suites in links.items() if isinstance(suites, str)})


def _is_replacement(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {_REPLACE}


def _unwrapped(value: Any) -> Any:
    """A value without its !replace tag."""
    return value[_REPLACE] if _is_replacement(value) else value


def _is_named(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("name"), str)


def _names(items: Any) -> list[str]:
    if isinstance(items, list):
        return [item["name"] for item in items if _is_named(item)]
    return list(items) if isinstance(items, dict) else []


def merge(base: Any, over: Any, place: str = "") -> Any:
    """Lay `over` on `base`. Maps merge, and so do lists that hold named things. Anything else replaces the base.

    `place` is the key under which the two values stand.
    """
    if _is_replacement(over):
        return merge(None, over[_REPLACE], place)
    if isinstance(over, dict):
        return _merge_maps(base if isinstance(base, dict) else {}, over, place)
    if not isinstance(over, list):
        return over
    if isinstance(base, list) and (place in _ALWAYS_NAMED or (_names(base) and _names(over))):
        return _merge_named_lists(base, over, place)
    # Merging with nothing takes the !replace tags off.
    return [merge(None, item) for item in over]


def _merge_maps(base: dict[str, Any], over: dict[str, Any], place: str) -> dict[str, Any]:
    # Another kind of agent or grader has other fields, and must not inherit such a one as negate.
    kind_field = _KIND_FIELDS.get(place)
    if kind_field and kind_field in over and over[kind_field] != base.get(kind_field):
        base = {}
    merged = dict(base)
    for key, value in over.items():
        # A matrix's or a link's tests are a choice among those defined, and a new choice replaces the old.
        is_choice = key in _ALWAYS_NAMED and place not in ("", "suites")
        merged[key] = merge(base.get(key), value, "choice" if is_choice else key)
    return merged


def _merge_named_lists(base: list[Any], over: list[Any], place: str) -> list[Any]:
    names = _names(over)
    if repeated := [name for name in set(names) if names.count(name) > 1]:
        raise Refusal(f"{quote(repeated[0])} is given twice in one list").at(place, repeated[0])
    merged = list(base)
    positions = {_identity(item, place): index for index, item in enumerate(base)}
    for item in over:
        identity = _identity(item, place)
        if identity is not None and identity in positions:
            if isinstance(item, dict):
                position = positions[identity]
                merged[position] = merge(merged[position], item, place)
        elif item not in merged:
            merged.append(merge(None, item))
    return merged


def _identity(item: Any, place: str) -> str | None:
    """The name or path by which an item of a list is matched with one of the base."""
    if isinstance(item, dict):
        item = item.get("path" if place == "imports" else "name")
    return item if isinstance(item, str) else None


def dump(document: Mapping[str, Any], origins: Mapping[tuple[str, str], list[str]] | None = None) -> str:
    """YAML that reads back as the same values. With origins, a comment above each item names its files."""
    origins = origins or {}
    sections = []
    for section, items in document.items():
        lines = []
        for name, text in _dumped_items(items):
            if files := origins.get((section, str(name))):
                on_one_line = " ".join(", ".join(files).split())
                lines.append(f"  # from {on_one_line}\n")
            lines += [f"  {line}\n" if line else "\n" for line in text.split("\n")[:-1]]
        if lines:
            sections.append(f"{section}:\n{''.join(lines)}")
    return "\n".join(sections) or "{}\n"


def _dumped_items(items: Any) -> list[tuple[Any, str]]:
    """The name and the YAML of each item of a section, which is a map or a list."""
    if isinstance(items, dict):
        return [(name, _yaml({name: value})) for name, value in items.items()]
    return [(item.get("name") if isinstance(item, dict) else "", _yaml([item])) for item in items]


def _text_style(text: str) -> str | None:
    """PyYAML's style for a text: a block for several clean lines, quotes where it would be misread, or its choice."""
    lines = text.split("\n")
    is_trimmed = text.strip() != "" and text.removesuffix("\n") == text.strip()
    if len(lines) > 1 and is_trimmed and all(line.isprintable() for line in lines):
        return "|"
    if _NUMBER.fullmatch(text) or not text.isprintable():
        return '"'
    return None


def portable_yaml(value: Any) -> str:
    """YAML that readers of version 1.1, such as PyYAML, take for the same values as ours does."""
    return _yaml(value, bare_exponents=False)


def _yaml(value: Any, *, bare_exponents: bool = True) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def represent_text(dumper: yaml.SafeDumper, data: str) -> yaml.Node:
        return dumper.represent_scalar("tag:yaml.org,2002:str", data, _text_style(data))

    def represent_float(dumper: yaml.SafeDumper, data: float) -> yaml.Node:
        # YAML 1.1 takes 1e-07 for text. Our reader does not, so it goes out bare either way.
        tag = "float" if "." in repr(data) else "str"
        return dumper.represent_scalar(f"tag:yaml.org,2002:{tag}", repr(data))

    Dumper.add_representer(str, represent_text)
    if bare_exponents:
        Dumper.add_representer(float, represent_float)
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=_MAX_LINE_WIDTH)
