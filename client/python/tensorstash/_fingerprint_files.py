"""Finds the files that a source's strings name, and takes their sizes and times."""

import collections
import fnmatch
import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping

from tensorstash._fingerprint_graph import Refusal, Role, digest_of

ENTRIES_MAX = 2_000_000
_PATH_CHARS_MAX = 4096
_ANCHORS_MAX = 16

_PATH_NAME = re.compile(r"(root|dir|directory|folder|path|\bfile|_file|fname|glob|location)s?(_?(list|names?|\d+))?$")
_LOG_NAME = re.compile(r"(log|logging|tensorboard|wandb)_?dir")
_LABEL_NAME = re.compile(r"(\w*_)?(split|mode|phase|stage|subset|label|class|classe|key|column|task)s?")
_WILDCARD = re.compile(r"[*?\[]")
_PLACEHOLDER = re.compile(r"\{[^{}/]*\}|%0?\d*[ds]")
# Never data, wherever they lie.
_CLUTTER = re.compile(r"__pycache__|\.git|\.ipynb_checkpoints|\.DS_Store|\.\w+_cache|wandb|lightning_logs|mlruns")
# Not data when they lie beside the stash or a program.
_RUN_OUTPUT = re.compile(
    r"logs?|checkpoints?|ckpts?|\.?venv|.*\.(log|ckpt|ipynb)|nohup\.out|slurm-.*\.out|events\.out\..*"
)


@functools.lru_cache(maxsize=4096)
def role_of_name(name: str) -> Role | None:
    """What the name of an attribute, variable or key says about the strings under it."""
    name = name.rpartition(".")[2].strip("_[]'").lower()
    if _LOG_NAME.fullmatch(name):
        return Role.TEXT
    if _PATH_NAME.search(name):
        return Role.PATH
    return Role.LABEL if _LABEL_NAME.fullmatch(name) else None


class FileRefusal(Refusal):
    def __init__(self, string: str, reason: str) -> None:
        super().__init__(f"names {string!r}, {reason}")
        self.string = string


class Files:
    """Resolves strings. `spellings` then maps each that is a path to one spelling, the same from any working folder."""

    def __init__(self, strings: Mapping[Role, set[str]], ignore: Iterable[str], code_reads_files: bool) -> None:
        self.spellings: dict[Role, dict[str, str]] = {role: {} for role in Role}
        self._strings = strings
        self._ignored = {os.path.realpath(path) for path in ignore}
        self._ignored_prefixes = tuple(path + "/" for path in self._ignored)
        self._stash_parents = set(map(os.path.dirname, self._ignored))
        self._working = os.getcwd()
        self._real_folder: Callable[[str], str] = functools.cache(os.path.realpath)
        self._listing = functools.cache(self._list)
        self._entries = 0
        self._string = ""
        # Each file and folder found so far, with the string that led to it.
        self._files: dict[str, str] = {}
        self._folders: dict[str, str] = {}
        self._links: list[tuple[str, str]] = []
        self._roots: list[str] = []
        self._skipped: list[str] = []

        relative: list[str] = []
        for role in (Role.PATH, Role.ANY, Role.LABEL):
            # Folders sort before what they hold, which is then already known.
            for string in sorted(strings[role]):
                if not 0 < len(string) < _PATH_CHARS_MAX or "\n" in string or "\0" in string:
                    continue
                if string in self._files:
                    continue
                self._string = string
                if spelling := self._resolve(string, role, code_reads_files):
                    self.spellings[role][string] = spelling
                elif string[0] != "/":
                    relative.append(string)
        self._resolve_in_roots(relative)
        self._add_mentioned_output()

    def digests(self) -> tuple[bytes, dict[str, bytes]]:
        """The digest of all names, sizes and times, and one for each string that led to files."""
        records = []
        groups = collections.defaultdict(list)
        for path in sorted(self._files):
            try:
                status = os.stat(path)
                record = (path, status.st_size, status.st_mtime_ns)
            except OSError:
                record = (path, -1, 0)
            records.append(record)
            groups[self._files[path]].append(record)
        whole = digest_of((records, sorted(self._folders), sorted(self._links)))
        return whole, {string: digest_of(group) for string, group in groups.items()}

    def _resolve(self, string: str, role: Role, code_reads_files: bool) -> str | None:
        if not string.strip("./~"):  # more often a separator than a folder
            if role != Role.PATH:
                return None
            if not string.strip("/"):
                raise FileRefusal(string, "the whole file system")
        path = os.path.expanduser(string) if string[0] == "~" else string.removeprefix("file://")
        if path[:1] == "$":
            path = os.path.expandvars(path)
        first = path.partition("/")[0]
        if first in ("", ".", "..") or first in self._listing(self._working):
            is_word = first == string and first not in (".", "..")
            is_label = is_word and role == Role.LABEL and os.path.isdir(path)
            if is_label and (not code_reads_files or any(f"{root}/{path}" in self._folders for root in self._roots)):
                return None
            if found := self._add(path):
                # Such a name is as likely to be meant relative to the named folder, and so is the same from anywhere.
                return string if first not in ("", ".", "..") and self._working in self._roots else found
        return self._add_pattern(path, role)

    def _add(self, path: str) -> str | None:
        """Takes a file, or a folder with all in it. Returns its full path, or None if there is no such thing."""
        folder, _, name = path.rpartition("/")
        full = f"{self._real_folder(folder or ('/' if path[:1] == '/' else '.')).rstrip('/')}/{name}"
        if full in self._files or full in self._folders or self._is_ignored(full):
            return full
        if full.startswith(("/proc/", "/sys/")):
            return None
        if os.path.isfile(full):
            self._files[full] = self._string
            return full
        if not os.path.isdir(full):
            return None
        full = self._real_folder(full)
        if full not in self._folders:
            self._roots.append(full)
            self._walk(full)
        return full

    def _is_ignored(self, path: str) -> bool:
        return path in self._ignored or path.startswith(self._ignored_prefixes)

    def _list(self, folder: str) -> dict[str, os.DirEntry[str]]:
        listing = {}
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    listing[entry.name] = entry
                    if self._entries + len(listing) > ENTRIES_MAX:
                        raise FileRefusal(self._string, f"which brings the files to check past {ENTRIES_MAX:,}")
        except OSError:
            pass  # the source cannot list it either
        self._entries += len(listing)
        return listing

    def _walk(self, root: str) -> None:
        pending = [root]
        while pending:
            folder = pending.pop()
            if folder in self._folders or self._is_ignored(folder):
                continue
            self._folders[folder] = self._string
            listing = self._list(folder)
            holds_stash = folder in self._stash_parents
            is_project = holds_stash or any(name.endswith((".py", ".ipynb")) for name in listing)
            for name, entry in listing.items():
                if _CLUTTER.fullmatch(name) or entry.path in self._ignored:
                    continue
                if (is_project and _RUN_OUTPUT.fullmatch(name)) or (holds_stash and name.endswith(".py")):
                    self._skipped.append(entry.path)
                elif not _is_folder(entry):
                    self._files[entry.path] = self._string
                elif entry.is_symlink():
                    pending.append(self._real_folder(entry.path))
                    self._links.append((entry.path, pending[-1]))
                else:
                    pending.append(entry.path)

    def _add_pattern(self, path: str, role: Role) -> str | None:
        """Takes what matches a glob, a template such as "data/{}.npy", or the start of a name such as "data/img_"."""
        if "/" not in path and "." not in path:
            return None
        pattern = _PLACEHOLDER.sub("*", path)
        wildcard = _WILDCARD.search(pattern)
        if not wildcard and ("/" not in path.strip("/") or path[-1] not in "_-"):
            return None
        folder = os.path.dirname(pattern[: wildcard.start()] if wildcard else pattern)
        if not folder.strip("./") and role != Role.PATH and not re.fullmatch(r"\S*\.[a-zA-Z]\w*", pattern):
            return None
        if folder == "/" or not os.path.isdir(folder or ".") or (pattern.startswith("**") and self._roots):
            return None
        base = self._real_folder(folder or ".")
        rest = pattern[len(folder) :].strip("/") + ("" if wildcard else "*")
        pending = [(base, tuple(rest.split("/")))]
        while pending:
            at, (step, *steps) = pending.pop()
            listing = self._listing(at)
            if step == "**" and steps:
                pending.append((at, tuple(steps)))
                inner = (entry.path for entry in listing.values() if entry.is_dir(follow_symlinks=False))
                pending += [(child, (step, *steps)) for child in inner]
                continue
            for name in fnmatch.filter(listing, step):
                if steps:
                    pending.append((listing[name].path, tuple(steps)))
                else:
                    self._add(listing[name].path)
        return f"{base}/{path[len(folder) :].lstrip('/')}" if folder else None

    def _resolve_in_roots(self, names: list[str]) -> None:
        """Takes names that are relative to a named folder but lie outside it, or relative to a named index file."""
        anchors = {folder for path in self._files if (folder := path.rpartition("/")[0]) not in self._folders}
        if len(anchors) > _ANCHORS_MAX:
            anchors.clear()
        for anchor in sorted(filter(None, anchors)):
            listing = self._listing(anchor)
            for self._string in names:
                if "." in self._string and self._string.removeprefix("./").partition("/")[0] in listing:
                    self._add(f"{anchor}/{self._string}")
        bases = [*anchors, *self._roots[:_ANCHORS_MAX]]
        for self._string in names:
            if self._string.startswith("../") and self._string.strip("./"):
                for base in bases:
                    self._add(f"{base}/{self._string}")

    def _add_mentioned_output(self) -> None:
        """What looks like a run's output is data after all if a string mentions its name or its kind."""
        if not self._skipped:
            return
        self._string = ""
        words = {word for role in Role if role for string in self._strings[role] for word in re.split("[/.]", string)}
        for path in list(self._skipped):
            if re.split("[/.]", path)[-1] in words:
                self._add(path)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of links
        return False
