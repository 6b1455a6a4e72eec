"""What each line of a reply is. It depends on the lines before it and on the next one alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from textwrap import dedent
from typing import NamedTuple

from glasschat.tui.markup.cells import Table, read_table
from glasschat.tui.markup.marks import Marks
from glasschat.tui.text import TAB

CODE_INDENT = 4
# Indentation, quote marks and list markers.
_MARGIN = re.compile(r"(?:[ \t]|>(?=[ >]|$)|(?:[-+*]|\d{1,9}[.)])[ \t])*")
_QUOTE_MARK = re.compile(r"[ \t]*> ?")
_MARKER = re.compile(r"[^ \t>]")
# Anything but a number, a sign or a variable, before which `>` and `*` would be arithmetic.
_WORDS = re.compile(r"(?![-+=$.(\d]|[^\W\d]\b(?! [^\W\d]{2}|['’]))\S|\([^\W\d]{2}")
_FENCE = re.compile(r"(`{3,}+(?=[^`]*$)|~~~(?=[ \w+#-]*$))(.*)")
_HEADING = re.compile(r"(#{1,6}) +(\S.*)")
_RULE = re.compile(r"-{3,}|\*\*\*|\* \* \*")
_VERBATIM_ENDS = {"$$": "$$", r"\[": r"\]", r"\begin{": r"\end{", "/*": "*/"}


class Kind(Enum):
    TEXT = auto()
    HEADING = auto()
    RULE = auto()
    VERBATIM = auto()  # a formula or a comment of several lines
    INDENTED = auto()  # code without a fence
    FENCE = auto()  # the opening one; its text is the info string
    CODE = auto()
    TABLE_HEAD = auto()
    TABLE_ROW = auto()


class Line(NamedTuple):
    kind: Kind
    text: str
    margin: str = ""  # as written; every `>` in it marks a quote
    blanks: int = 0  # empty lines before it
    level: int = 0  # of a heading
    language: str = ""
    table: Table | None = None
    marks: Marks = ()  # within `text`


def begins_with_words(text: str) -> bool:
    return _WORDS.match(text) is not None


def without_markers(margin: str) -> str:
    """The margin of an item's later lines."""
    return _MARKER.sub(" ", margin).expandtabs(TAB)


def _indent(text: str) -> int:
    return len(text[: len(text) - len(text.lstrip(" \t"))].expandtabs(TAB))


def _unquoted(source: str, depth: int) -> str | None:
    """None if the line is not quoted so deeply."""
    at = 0
    for _ in range(depth):
        if (mark := _QUOTE_MARK.match(source, at)) is None:
            return None
        at = mark.end()
    return source[at:]


@dataclass
class LineReader:
    """Holds only immutable values, so that a copy can try out a line that is half written."""

    _last: Line | None = None
    _blanks: int = 0
    _item_indent: int = 0  # where the text of the latest list item begins
    _verbatim_end: str = ""
    # Of the open fence or table:
    _block: Line | None = None
    _quotes: int = 0
    _fence: str = ""
    _fence_indent: int = 0
    _rule_due: bool = False

    def read(self, source: str, following: str | None) -> Line | None:
        """None for a line that is blank, closes a fence or rules a table."""
        block = self._block
        inner = _unquoted(source, self._quotes) if block else None
        line: Line | None
        if block and inner is not None and block.kind is Kind.CODE:
            line = self._code(block, inner)
        elif self._rule_due:
            self._rule_due = False
            line = None
        elif block and inner and block.table and self._is_row(block.table, inner):
            line = block._replace(text=inner)
        else:
            self._block = None
            line = self._outside_blocks(source, following)
        return line and self._noted(line)

    def read_start(self, source: str) -> Line:
        """For a line too long to wait for. It is code or text, since its end is unknown."""
        block = self._block
        inner = _unquoted(source, self._quotes) if block else None
        self._rule_due = False
        if block and inner is not None and block.kind is Kind.CODE:
            return self._noted(block._replace(text=inner.removeprefix(" " * self._fence_indent)))
        self._block = None
        if self._verbatim_end or self._is_indented_code(source, is_item=False):
            return self._noted(Line(Kind.VERBATIM, source))
        margin, text = self._split_margin(source)
        return self._noted(Line(Kind.TEXT, text, margin))

    def _noted(self, line: Line) -> Line:
        self._last = line._replace(blanks=self._blanks if self._last else 0)
        self._blanks = 0
        return self._last

    @staticmethod
    def _is_row(table: Table, text: str) -> bool:
        return text.lstrip().startswith("|") if table.bordered else "|" in text

    def _code(self, block: Line, text: str) -> Line | None:
        bare = text.strip()
        closes = bare.startswith(self._fence) and not bare.strip(self._fence[0])
        if closes and _indent(text) < self._fence_indent + CODE_INDENT:
            self._block = None
            return None
        spaces = len(text) - len(text.lstrip(" "))
        if bare:  # code that stands further left than its fence keeps its own shape
            self._fence_indent = min(self._fence_indent, spaces)
        return block._replace(text=text[min(spaces, self._fence_indent) :])

    def _split_margin(self, source: str) -> tuple[str, str]:
        match = _MARGIN.match(source)
        assert match is not None
        margin = match[0]
        if ">" in margin and not (self._last and ">" in self._last.margin and not self._blanks):
            is_prompt = ">>" in margin
            if is_prompt or not begins_with_words(source[len(margin) :]):
                margin = margin[: margin.index(">")]
        return margin, source[len(margin) :]

    def _outside_blocks(self, source: str, following: str | None) -> Line | None:
        if not source.strip():
            self._blanks += 1
            self._verbatim_end = ""
            return None
        if self._verbatim_end:
            if self._verbatim_end in source:
                self._verbatim_end = ""
            return Line(Kind.VERBATIM, source)
        after_gap = self._last is None or self._blanks > 0
        if after_gap and _RULE.fullmatch(source.rstrip()):
            return Line(Kind.RULE, "")
        margin, text = self._split_margin(source)
        if fence := _FENCE.fullmatch(text):
            return self._open_fence(margin, fence[1], fence[2].strip())
        is_item = _MARKER.search(margin) is not None
        if self._is_indented_code(source, is_item=is_item):
            return Line(Kind.INDENTED, source)
        if is_item:
            self._item_indent = len(margin.expandtabs(TAB))
        else:
            self._item_indent = min(self._item_indent, _indent(source))
            if head := self._open_table(margin, text, following):
                return head
        for opening, end in _VERBATIM_ENDS.items():
            if text.startswith(opening) and end not in text[len(opening) :]:
                self._verbatim_end = end
                return Line(Kind.VERBATIM, text, margin)
        stands_alone = after_gap and following is not None and not following.strip()
        return self._heading(margin, text, stands_alone) or Line(Kind.TEXT, text, margin)

    def _is_indented_code(self, source: str, *, is_item: bool) -> bool:
        in_code = self._last is not None and self._last.kind is Kind.INDENTED
        return _indent(source) >= self._item_indent + CODE_INDENT and (in_code or not is_item)

    @staticmethod
    def _heading(margin: str, text: str, stands_alone: bool) -> Line | None:
        match = _HEADING.fullmatch(text)
        if match is None or text.rstrip().endswith(" " + match[1]):  # a banner in code
            return None
        level = len(match[1])
        title = match[2]
        if level == 1 and title[0].islower():  # a comment, or “# of items”
            return None
        may_be_comment = level == 1 and not stands_alone
        return Line(Kind.HEADING, text if may_be_comment else title, margin, level=level)

    def _open_fence(self, margin: str, fence: str, info: str) -> Line:
        language = info.split()[0] if info else ""
        self._block = Line(Kind.CODE, "", without_markers(margin), language=language)
        self._quotes = margin.count(">")
        self._fence = fence
        self._fence_indent = len(_unquoted(self._block.margin, self._quotes) or "")
        return Line(Kind.FENCE, info, margin, language=language)

    def _open_table(self, margin: str, text: str, following: str | None) -> Line | None:
        table = read_table(text, _unquoted(following or "", margin.count(">")) or "")
        if table is None:
            return None
        self._block = Line(Kind.TABLE_ROW, "", margin, table=table)
        self._quotes = margin.count(">")
        self._rule_due = True
        return Line(Kind.TABLE_HEAD, text, margin, table=table)


def read_lines(text: str) -> Iterator[Line]:
    reader = LineReader()
    sources = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    for source, following in pairwise([*sources, None]):
        if line := reader.read(source or "", following):
            yield line


def read_blocks(text: str) -> list[list[Line]]:
    """The lines of a piece of code together, and every other line by itself."""
    blocks: list[list[Line]] = []
    for line in read_lines(text):
        more_indented = blocks and line.kind is blocks[-1][0].kind is Kind.INDENTED
        if line.kind is Kind.CODE or more_indented:
            blocks[-1].append(line)
        else:
            blocks.append([line])
    return blocks


def code_of(block: list[Line]) -> str | None:
    if block[0].kind is Kind.FENCE:
        return "".join(line.text + "\n" for line in block[1:])
    if block[0].kind is Kind.INDENTED:
        return dedent("".join("\n" * line.blanks + line.text + "\n" for line in block).lstrip("\n"))
    return None


def code_blocks(text: str) -> list[tuple[str, str]]:
    """(language, code)"""
    blocks = read_blocks(text)
    return [(block[0].language, code) for block in blocks if (code := code_of(block))]
