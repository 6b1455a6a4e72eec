"""Writing a file so that nothing is destroyed, and so that the path stays what it is."""

import errno
import io
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.system.files import copy_owner, is_reserved, open_stream

# These name a file that is open already, which may be a plain one that the shell appends to.
DESCRIPTOR_FILES = {Path("/dev/stdout"): 1, Path("/dev/stderr"): 2}
DESCRIPTOR_FOLDERS = (Path("/dev/fd"), Path("/proc/self/fd"))
# No new file can take its place: the folder is closed to us, the file is mounted there, or (on
# Windows) another program has it open.
IRREPLACEABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)
WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class AlreadyExistsError(GlasschatError):
    """There is a file at the path, and leave to overwrite it was not given."""


def _descriptor(path: Path) -> int | None:
    if path.parent in DESCRIPTOR_FOLDERS and path.name.isdecimal() and path.exists():
        return int(path.name)
    return DESCRIPTOR_FILES.get(path)


def is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor: what is written to it replaces nothing."""
    if _descriptor(path) is not None:
        return True
    with suppress(OSError, ValueError):
        return stat.S_IFMT(path.stat().st_mode) in (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFSOCK)
    return False


def write_file(
    path: Path, content: bytes | IO[bytes], *, overwrite: bool, wait: bool = True
) -> None:
    """If it fails, a file keeps what it held. Without `wait`, a pipe must have a reader already."""
    data = io.BytesIO(content) if isinstance(content, bytes) else content
    try:
        if is_stream(path):
            _write_through(path, data, wait=wait)
        elif is_reserved(path):
            raise OSError(errno.EINVAL, "this system allows no file of that name")
        elif not path.exists():
            _create(Path(os.path.realpath(path)), data)
        elif path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        elif not path.stat().st_mode & WRITE_BITS or not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        elif overwrite:
            _overwrite(path, data)
        else:
            raise FileExistsError
    except FileExistsError:
        raise AlreadyExistsError(f"{path} exists already.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise GlasschatError(f"Cannot write {path}: {reason}. Choose another place.") from error


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """A new file that takes the path's place all at once, or not at all."""
    path = path.resolve()  # write through a link, not over it
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                _copy_attributes(path, partial)
            yield file
            if durable:
                _sync(file)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _copy_attributes(source: Path, target: Path) -> None:
    copy_owner(source, target)
    shutil.copystat(source, target)
    target.touch()  # the times are not the old file's


def _copy(source: IO[bytes], target: IO[bytes], start: int = 0) -> None:
    source.seek(start)
    shutil.copyfileobj(source, target)


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def _write_through(path: Path, data: IO[bytes], *, wait: bool) -> None:
    if (descriptor := _descriptor(path)) is not None:
        # Opened anew, it would have a position of its own, and the shell would write over us.
        with os.fdopen(descriptor, "wb", closefd=False) as stream:
            _copy(data, stream)
        return
    with open_stream(path, wait=wait) as stream:
        _copy(data, stream)


def _create(path: Path, data: IO[bytes]) -> None:
    file = path.open("xb")  # fails if another program has made it meanwhile
    try:
        with file:
            _copy(data, file)
            _sync(file)
    except BaseException:
        path.unlink()
        raise


def _overwrite(path: Path, data: IO[bytes]) -> None:
    if path.is_file() and path.stat().st_nlink == 1:  # a new file would part it from its links
        try:
            with replacing(path) as file:
                _copy(data, file)
            return
        except OSError as error:
            if error.errno not in IRREPLACEABLE:
                raise
    _rewrite_in_place(path, data)


def _rewrite_in_place(path: Path, data: IO[bytes]) -> None:
    """The file grows first, so that a full disk stops it before any old byte is touched."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            _copy(data, file, start=size)
            _sync(file)
    except BaseException:
        os.truncate(path, size)
        raise
    with path.open("r+b") as file:
        _copy(data, file)
        file.truncate()
        _sync(file)
