"""Finding the files that paths, directories, patterns and URLs stand for. Each is a part."""

import functools
import glob
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from fnmatch import fnmatchcase
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from rocstream.decode.errors import InputError
from rocstream.sources import delta

_URL = re.compile(r"(?P<root>[a-z][a-z0-9]*://[^/?]*)(?P<path>.*?)(?P<options>\?\w+=.*)?", re.S)
_WILDCARD = re.compile(r"[*?[]")
# What writers leave beside data: markers, checksums and unfinished files; and our own output.
_NOT_DATA = re.compile(
    r"\..*|_[^=]*|(state|inbox)\.(db.*|new)"
    r"|.*(\.(crc|md5|sha\d+|tmp|inprogress|html)|_COPYING_|\$folder\$)",
    re.S,
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    """A file as it was when it was found."""

    name: str
    """A path as the user would write it, or a URL."""
    size: int
    modified_s: float
    stamp: str
    """It changes whenever the file may have."""
    store: str | None = None
    """The URL of its bucket, with any options. None for a local file."""

    @property
    def keys(self) -> Mapping[str, str | None]:
        """The fields that directories such as ``day=2024-05-01`` give to each of its events."""
        return _keys_in(self.name.rpartition("/")[0])

    def open(self) -> BinaryIO:
        if self.store is not None:
            remote = _file_system(self.store).open_input_file(self.name.partition("://")[2])
            return io.BufferedReader(remote, 1 << 20)
        file = open(self.name, "rb", io.DEFAULT_BUFFER_SIZE)  # noqa: SIM115
        if not self.stamp.startswith(f"{os.fstat(file.fileno()).st_ino} "):
            file.close()
            raise FileNotFoundError("another file has taken its name")
        return file


@functools.lru_cache(maxsize=16)
def _keys_in(directory: str) -> Mapping[str, str | None]:
    pairs = (folder.partition("=") for folder in directory.split("/"))
    return {
        unquote(key): None if value == _HIVE_NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def is_one_file(paths: Sequence[str]) -> bool:
    """Whether they name a single local file, rather than a place in which to look for files."""
    return len(paths) == 1 and os.path.isfile(paths[0])


def rotations(path: str) -> list[Part]:
    """The files that a log may have been rotated to: ``a.log.1``, ``a-2024-05-01.log.gz``."""

    def letters(name: str) -> str:
        return re.sub(r"\.(gz|zst|bz2|xz)$|[\d._-]", "", name)

    folder, name = os.path.split(path)
    alike = (other for other in os.listdir(folder or ".") if letters(other) == letters(name))
    return [*local_parts(os.path.join(folder, other) for other in alike if other != name)]


def is_remote(path: str) -> bool:
    return _URL.fullmatch(path) is not None


def find_parts(
    paths: Sequence[str], may_be_empty: bool = False, may_be_gone: bool = False
) -> list[Part]:
    """Each file once, in the order of names, in which part-2 comes before part-10.

    Raises InputError for a path that is not there, and for a directory or pattern with no file.
    """
    if is_one_file(paths):
        return [*local_parts(paths)]
    found: dict[str, Part] = {}
    for path in sorted(paths):
        try:
            parts = _current(_listed(path), path)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror or error}") from None
        is_place = os.path.isdir(path) or _WILDCARD.search(path) or is_remote(path)
        if not (parts or _is_marker(path) or (may_be_empty if is_place else may_be_gone)):
            raise InputError(f"{path}: {_why_nothing(path)}")
        # The stamp of a local file has its inode, so this tells links and other spellings too.
        found = {part.name if part.store else part.stamp: part for part in parts} | found
    return sorted(found.values(), key=lambda part: _natural(part.name))


def _listed(path: str) -> list[Part]:
    return [*(_remote_parts(path) if is_remote(path) else local_parts(_local_names(path)))]


def _current(parts: list[Part], path: str) -> list[Part]:
    """Without the files that a Delta table no longer holds, if the path is a place within one."""
    if not parts or parts[0].name == path:
        return parts
    url = _URL.fullmatch(path)
    fixed = _split_pattern(url["root"] + url["path"] if url else path)[0]
    table = re.sub(r"(?<![^/])([^/]+=[^/]*/)+$", "", os.path.join(fixed, ""))
    log = table + delta.LOG_FOLDER
    entries = []
    # A reader may be allowed to list one partition, and nothing above it.
    with suppress(OSError) if table.rstrip("/") != fixed.rstrip("/") else nullcontext():
        if url or os.path.isdir(log):
            entries = _listed(log + ((url["options"] or "") if url else ""))
    try:
        current = delta.current_files(entries)
    except ValueError as error:
        raise InputError(f"{log}: {error}") from None
    return [part for part in parts if part.name[len(table) :] in current] if entries else parts


def local_parts(names: Iterable[str]) -> Iterator[Part]:
    for name in names:
        try:
            status = os.stat(name)
        except FileNotFoundError:  # it was there a moment ago, or it is a broken link
            continue
        # A program can set the time of modification back, but not the time of change.
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        yield Part(name, status.st_size, status.st_mtime, stamp)


def _is_marker(path: str) -> bool:
    """A shell expands ``parts/*`` to the markers as well."""
    return os.path.isfile(path) and not _is_data(os.path.basename(path))


def _why_nothing(path: str) -> str:
    if os.path.isdir(path):
        return "the directory holds no data files"
    return "no file matches" if _WILDCARD.search(path) else "No such file or directory"


def _is_data(*names: str) -> bool:
    return not any(map(_NOT_DATA.fullmatch, names))


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def _local_names(path: str) -> Iterator[str]:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    literal = os.path.exists(path)
    fixed = len(_split_pattern(path)[0])
    for match in [path] if literal else glob.glob(path, recursive=True):
        if not (literal or _is_data(*match[fixed:].split("/"))) or _is_marker(match):
            continue
        if os.path.isfile(match):
            yield match
        for folder, folders, files in os.walk(match, onerror=fail) if os.path.isdir(match) else ():
            folders[:] = filter(_is_data, folders)
            yield from (os.path.join(folder, file) for file in files if _is_data(file))


def _split_pattern(path: str) -> tuple[str, list[str]]:
    """The part before the first name with a wildcard, and the names from there on."""
    if not (wildcard := _WILDCARD.search(path)):
        return path, []
    start = path.rfind("/", 0, wildcard.start()) + 1
    return path[:start], path[start:].rstrip("/").split("/")


def _matches(names: list[str], pattern: list[str]) -> bool:
    """Whether the pattern matches a file's path, or that of a directory above it."""
    if not (pattern and names):
        return not pattern
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or _matches(names[1:], pattern)
    return fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])


def _remote_parts(path: str) -> Iterator[Part]:
    from pyarrow import fs

    url = _URL.fullmatch(path)
    assert url
    scheme, _, bucket = url["root"].partition("://")
    store = url["root"] + (url["options"] or "")
    fixed, pattern = _split_pattern(bucket + url["path"])
    files, fixed = _file_system(store), fixed.rstrip("/")
    entries = [files.get_file_info(fixed)]
    if entries[0].type == fs.FileType.Directory:
        entries = files.get_file_info(fs.FileSelector(fixed, recursive=True))
    for entry in entries:
        below = entry.path[len(fixed) :].split("/")[1:]
        if entry.is_file and _is_data(*below) and _matches(below, pattern):
            stamp = f"{entry.size} {entry.mtime_ns}"
            yield Part(f"{scheme}://{entry.path}", entry.size, entry.mtime_ns / 1e9, stamp, store)


@functools.cache
def _file_system(store: str) -> Any:
    from pyarrow import ArrowException, fs

    if re.match(r"\w+://[^/?]*:[^/?]*@", store):
        raise InputError("a URL shows in logs and pages, so give its secret in the environment")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    try:
        if store.startswith("s3://") and endpoint and "?" not in store:
            return fs.S3FileSystem(endpoint_override=endpoint)
        return fs.FileSystem.from_uri(store + "/" * store.endswith("://"))[0]
    except ArrowException as error:
        raise InputError(f"{store}: {error}") from None
