"""The syntax that Firebird's configuration files share: settings, sections, includes and macros.

The reader finds what the writer of the file meant, and says where the server would read something else. Errors never
quote a line: `sync_replica` lines hold passwords.
"""

import glob
import locale
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from fbreplay.errors import FormatError, unreadable
from fbreplay.journal.text import encoding_of
from fbreplay.system import system

MAX_SIZE = 16 << 20
"""For a file and all that it includes."""
MAX_FILES = 10_000
_MAX_DEPTH = 64
_HINT = "Give --config a replication.conf."
_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
_TOKEN = re.compile(r'"[^"]*"|\{\{|\}\}|[{}#"]|[^"{}#]+')
_MACRO = re.compile(r"\$\((\w+)\)")
_INCLUDE = re.compile(r"include[ \t]+(.+)", re.I)
_PLAIN = r'(?:[^"#{}]|\{\{|\}\})*+'
_SOUND_LINE = re.compile(rf'(?!=)(?:[^"#{{}}=]++={_PLAIN}"[^"]*+"|{_PLAIN})[ \t]*+[{{}}]?[ \t]*+(?:#.*)?')
"""The server takes one setting on a line, then at most one brace, and no other text after a closing quote."""
_FOLDERS = {
    "dir_conf": "",
    "dir_secdb": "",
    "dir_msg": "",
    "dir_plugins": "plugins",
    "dir_udf": "UDF",
    "dir_intl": "intl",
    "dir_sample": "examples",
    "dir_sampledb": "examples/empbuild",
}
"""The macros that the server takes in any letter case, with their folders under the installation's root."""


@dataclass(frozen=True, slots=True)
class Setting:
    """One `key = value`, with the section that follows it if there is one."""

    key: str
    value: str
    path: Path
    line: int
    offset: int
    hidden: str | None = None
    """Why the server does not see it."""
    section: list["Setting"] | None = None

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, problem: str) -> FormatError:
        hint = "Correct the file, or name the replica with --database and --source-dir."
        return FormatError(self.path, self.offset, f"line {self.line}: {problem}", hint)


@dataclass(slots=True)
class ConfFile:
    """A file, with all that it includes."""

    settings: list[Setting] = field(default_factory=list)
    rejected: str | None = None
    """Why the server uses nothing in it."""


def read_conf(path: Path) -> ConfFile:
    reader = _Reader(path.absolute().parent)
    levels: list[list[Setting]] = [[]]
    for item in reader.items(path):
        if item.key == "{":
            if not levels[-1] or levels[-1][-1].section is not None:
                raise item.error("a { has no setting before it")
            owner = levels[-1][-1]
            if len(levels) > 1 and owner.key.lower() in ("source_guid", "journal_source_directory"):
                raise item.error(f"{owner.key.lower()} needs double quotes around a value with braces")
            section: list[Setting] = []
            levels[-1][-1] = replace(owner, section=section)
            levels.append(section)
        elif item.key == "}":
            if len(levels) == 1:
                raise item.error("a } closes nothing")
            levels.pop()
        else:
            levels[-1].append(item)
    if len(levels) > 1:
        raise levels[-2][-1].error("the section's closing } is missing")
    return ConfFile(levels[0], reader.rejected)


class _Reader:
    """Reads a file and its includes, within limits that keep includes from multiplying without end."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._size_left = MAX_SIZE
        self._files_left = MAX_FILES
        self.rejected: str | None = None

    def _reject(self, place: object, reason: str) -> None:
        self.rejected = self.rejected or f"{place}: {reason}"

    def items(self, path: Path, parents: tuple[str, ...] = (), hidden: str | None = None) -> Iterator[Setting]:
        """The settings in their order. A brace comes as a setting with that key."""
        parents += (os.path.realpath(path),)
        text, has_mark = self._text(path)
        for number, line in enumerate(_LINE.finditer(text), 1):
            content = line[1].strip(" \t")
            if not content or content.startswith("#"):
                continue
            here = Setting("", "", path, number, line.start(), hidden)
            if has_mark and number == 1:
                reason = "the file begins with a byte order mark, which the server reads as a part of the first word"
                here = replace(here, hidden=f"{here.place}: {reason}. Save the file without that mark")
            self._check_line(content, here)
            for part in _parts(content, here):
                part = _MACRO.sub(lambda macro: self._expand(macro, path), part)
                if included := _INCLUDE.fullmatch(part):
                    yield from self._include(path.parent / included[1].strip('"'), here, parents)
                else:
                    key, _, value = part.partition("=")
                    setting = replace(here, key=key.strip(), value=value.strip().strip('"'))
                    if any(text.strip() != text.strip(" \t") for text in (key, value)):
                        reason = "the line has a non-breaking space, which the server reads as a letter. Type it again"
                        setting = replace(setting, hidden=f"{here.place}: {reason}")
                    yield setting

    def _check_line(self, content: str, here: Setting) -> None:
        if included := _INCLUDE.fullmatch(content):
            if set('"#') & set(included[1]) and not set("*?") & set(included[1]):
                self._reject(here.place, "the server reads quotes or a comment after `include` as part of the name")
            elif set('"#') & set(included[1]):
                self._reject(here.place, "with quotes or a comment after `include`, the server matches no file")
        elif not _SOUND_LINE.fullmatch(content):
            self._reject(here.place, "text follows a brace or a closing quote. Put each setting on a line of its own")

    def _expand(self, macro: re.Match[str], path: Path) -> str:
        name = macro[1]
        if name == "this":
            return str(Path(os.path.realpath(path)).parent if path.is_symlink() else path.absolute().parent)
        if name in ("root", "install"):
            return str(self._root)
        return str(self._root / _FOLDERS[name.lower()]) if name.lower() in _FOLDERS else macro[0]

    def _include(self, pattern: Path, here: Setting, parents: tuple[str, ...]) -> Iterator[Setting]:
        for file in _included(pattern, here):
            if os.path.realpath(file) in parents:
                raise here.error("the included files include each other in a cycle")
            if len(parents) > _MAX_DEPTH or self._files_left <= 0:
                raise here.error(f"includes are over the limit of {MAX_FILES} files, {_MAX_DEPTH} deep")
            yield from self.items(file, parents, here.hidden)

    def _text(self, path: Path) -> tuple[str, bool]:
        """The file's text, and whether UTF-8's byte order mark came before it."""
        try:
            with open(path, "rb", opener=system.open_to_read) as file:
                data = file.read(self._size_left + 1)
        except OSError as error:
            raise unreadable(path, error, "--config") from error
        if len(data) > self._size_left:
            raise FormatError(path, self._size_left, "the configuration is over the 16 MiB limit", _HINT)
        self._size_left -= len(data)
        self._files_left -= 1
        encoding = encoding_of(data)
        if encoding == "utf-8":  # the server takes the bytes of a path as they are, in this machine's code page
            text = data.decode(locale.getencoding(), "surrogateescape")
        else:
            text = data.decode(encoding, "replace")
        if "\0" in text:
            raise FormatError(path, text.index("\0"), "this is not a text file", _HINT)
        if not encoding.startswith("utf-8"):
            self._reject(path, "the file is saved as UTF-16 or UTF-32. Save it as plain text, with no byte order mark")
        elif re.search(r"\r[ \t]*[^\s]", text):
            self._reject(path, "lines end with a carriage return alone. Save the file with Unix or Windows line ends")
        return text, encoding == "utf-8-sig"


def _included(pattern: Path, item: Setting) -> list[Path]:
    """Only * and ? are wildcards to Firebird, and they match hidden files too."""
    if len(pattern.parts) > _MAX_DEPTH:
        raise item.error("the included path is too deep")
    names = glob.glob(str(pattern).replace("[", "[[]"), include_hidden=True)  # noqa: PTH207
    files = [Path(name) for name in sorted(names) if os.path.isfile(name)]  # noqa: PTH113 - it never raises
    if not files and not set("*?") & set(str(pattern)):
        raise item.error("the included file does not exist, or this account cannot see it")
    return files


def _parts(line: str, item: Setting) -> Iterator[str]:
    """A line's settings and braces, without its comment."""
    text = ""
    for token in _TOKEN.findall(line):
        if token == "#":
            break
        if token == '"':
            raise item.error("a quote is not closed")
        if token in ("{", "}"):
            yield from filter(str.strip, (text.strip(" \t"), token))
            text = ""
        else:
            text += token.replace("{{", "{").replace("}}", "}")
    if text.strip():
        yield text.strip(" \t")
