"""Files, where systems differ."""

import io
import os
import sys
from pathlib import Path

MOST_READ_BYTES = 1 << 30  # macOS refuses a read of 2 GiB or more

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes
    from threading import Lock

    GENERIC_READ = 0x80000000
    SHARE_READ_WRITE_DELETE = 7
    OPEN_EXISTING = 3
    INVALID_HANDLE = wintypes.HANDLE(-1).value
    DO_NOT_WAIT = 0  # opening a named pipe never waits here

    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.restype = wintypes.HANDLE
    _position_lock = Lock()

    def open_to_read(path: Path) -> int:
        """`os.open` would keep everyone from moving or deleting the file."""
        access = wintypes.DWORD(GENERIC_READ)
        handle = _create_file(
            str(path), access, SHARE_READ_WRITE_DELETE, None, OPEN_EXISTING, 0, None
        )
        if handle == INVALID_HANDLE:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code), str(path), code)
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def read_at(descriptor: int, offset: int, target: memoryview) -> int:
        with _position_lock, io.FileIO(descriptor, closefd=False) as file:
            file.seek(offset)
            return file.readinto(target[:MOST_READ_BYTES])

    def status_of(path: Path) -> os.stat_result:
        """Asked by name, Python gives the time of creation as `st_ctime`."""
        descriptor = open_to_read(path)
        try:
            return os.fstat(descriptor)
        finally:
            os.close(descriptor)

    def is_reserved(path: Path) -> bool:
        """`a:b` would be a hidden stream of the file `a`, and `aux.md` a device."""
        return os.path.isreserved(path.name)

    def copy_owner(source: Path, target: Path) -> None:
        """A new file takes its folder's permissions here."""

else:
    DO_NOT_WAIT = os.O_NONBLOCK

    def open_to_read(path: Path) -> int:
        """The file can be moved or deleted while the descriptor is open."""
        return os.open(path, os.O_RDONLY)

    def read_at(descriptor: int, offset: int, target: memoryview) -> int:
        """Returns the number of bytes read. Threads may share the descriptor."""
        return os.preadv(descriptor, [target[:MOST_READ_BYTES]], offset)

    def status_of(path: Path) -> os.stat_result:
        """With the time of the file's last change as `st_ctime`."""
        return path.stat()

    def is_reserved(path: Path) -> bool:
        """Whether the system gives this name a meaning other than a file's."""
        return False

    def copy_owner(source: Path, target: Path) -> None:
        old, new = source.stat(), target.stat()
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(target, old.st_uid, old.st_gid)


def open_stream(path: Path, *, wait: bool) -> io.BufferedWriter:
    """A pipe or a device, for writing. Without `wait`, a pipe must have a reader already."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | (0 if wait else DO_NOT_WAIT))
    if DO_NOT_WAIT:
        os.set_blocking(descriptor, True)
    return os.fdopen(descriptor, "wb")
