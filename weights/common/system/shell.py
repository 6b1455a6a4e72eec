"""How a person writes paths at this system's command line."""

import re
import shlex
import sys

ON_WINDOWS = sys.platform == "win32"
ESCAPE = "" if ON_WINDOWS else "\\"  # on Windows, a backslash parts folders


def split_words(typed: str) -> list[str]:
    """Raises `ValueError` if a quote is left open."""
    reader = shlex.shlex(typed, posix=True)
    reader.whitespace_split = True
    reader.commenters = ""
    reader.escape = ESCAPE
    return list(reader)


def as_word(name: str) -> str:
    """So that `split_words` takes it whole, and so that more can be typed at its end."""
    if ESCAPE:
        return re.sub(r"""[ '"\\]""", r"\\\g<0>", name)
    if not re.search("[ ']", name):
        return name
    return f'"{name[:-1]}"/' if name.endswith("/") else f'"{name}"'  # a folder still ends as one


def as_argument(name: str) -> str:
    """For a command that is to be pasted into the shell."""
    if not ON_WINDOWS:
        return shlex.quote(name)
    return name if re.fullmatch(r"[\w.:/\\-]+", name) else f'"{name}"'


def with_slashes(path: str) -> str:
    """The same path, of the same length, with a slash as its only separator."""
    return path.replace("\\", "/") if ON_WINDOWS else path
