"""A text file being edited. It is saved in the form that it came in."""

import codecs
import re
from difflib import SequenceMatcher
from pathlib import Path

from glasschat.engine.steps import MAX_INPUT_BYTES
from glasschat.engine.text.files import decode, read_bytes
from glasschat.weights.common.atomic import write_file


class TextFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen = b""

    def load(self) -> str:
        self._seen = read_bytes(self.path)
        return decode(self._seen, str(self.path))

    def changed_on_disk(self) -> bool:
        return self.path.is_file() and read_bytes(self.path, 64 * MAX_INPUT_BYTES) != self._seen

    def save(self, text: str) -> None:
        encoding = "utf-8-sig" if self._seen.startswith(codecs.BOM_UTF8) else "utf-8"
        data = with_line_ends_of(self._seen.decode(encoding), text).encode(encoding)
        write_file(self.path, data, overwrite=True, wait=False)
        self._seen = data


def with_line_ends_of(original: str, text: str) -> str:
    """Each line that `original` has keeps its ending, and a new line takes the commoner one."""
    *parts, _ = re.split(r"(\r?\n)", original)
    old_lines, old_ends = parts[::2], parts[1::2]
    *lines, last = text.split("\n")
    usual = max(("\n", "\r\n"), key=old_ends.count)
    ends = [usual] * len(lines)
    if len(set(old_ends)) > 1:
        for old, new, count in _matching_runs(old_lines, lines):
            ends[new : new + count] = old_ends[old : old + count]
    return "".join(line + end for line, end in zip(lines, ends, strict=True)) + last


def _matching_runs(old: list[str], new: list[str]) -> list[tuple[int, int, int]]:
    """(start in old, start in new, length) of the lines that are the same, or edited in place."""
    # The common ends are taken off first: matching them would be the slow part.
    most = min(len(old), len(new))
    head = next((n for n in range(most) if old[n] != new[n]), most)
    tail = next((n for n in range(most - head) if old[-1 - n] != new[-1 - n]), most - head)
    runs = [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    for _, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        count = min(old_stop - old_start, new_stop - new_start)
        runs.append((head + old_start, head + new_start, count))
    return runs
