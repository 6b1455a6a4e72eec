"""The cells of a Markdown table."""

import re
from itertools import pairwise
from typing import NamedTuple

from glasschat.tui.markup.inline import literal_spans, masked

LONGEST_HEADER = 1000  # characters; a long table repeats it
_RULE_CELL = re.compile(r":?-+:?")
_SPACED_PIPE = re.compile(r"(?<![^ ])\|(?![^ ])")
_ANY_PIPE = re.compile(r"(?<!\\)\|")


class Table(NamedTuple):
    header: list[str]
    alignments: list[str]  # as written: `---`, `:--`, `--:` or `:-:`
    bordered: bool  # its rows begin with a pipe


def _splits(row: str) -> tuple[str, list[int]]:
    """The row without its borders, and every pipe in it that may part two cells."""
    row = row.strip()
    if row.startswith("|"):
        row = re.sub(r"(?<!\\)\|$", "", row[1:])
    code = [span for span in literal_spans(row) if span.kind == "code"]
    return row, [match.start() for match in _ANY_PIPE.finditer(masked(row, code))]


def split_cells(row: str, columns: int) -> list[str]:
    """At most `columns` cells. What is left over stays in the last, pipes and all."""
    row, pipes = _splits(row)
    spaced = [pipe for pipe in pipes if _SPACED_PIPE.match(row, pipe)]
    if len(spaced) >= columns - 1:  # then the others belong to the text, as in P(A|B)
        pipes = spaced
    edges = [-1, *pipes[: columns - 1], len(row)]
    return [row[start + 1 : stop].strip() for start, stop in pairwise(edges)]


def read_table(header: str, rule: str) -> Table | None:
    if "|" not in header or "|" not in rule or len(header) > LONGEST_HEADER:
        return None
    alignments = [cell.strip() for cell in rule.strip().strip("|").split("|")]
    if not all(map(_RULE_CELL.fullmatch, alignments)):
        return None
    cells = split_cells(header, len(alignments))
    if len(cells) < len(alignments):
        return None
    return Table(cells, alignments, bordered=header.lstrip().startswith("|"))
