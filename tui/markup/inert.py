"""Markdown that no viewer runs or fetches anything from.

The rule is one of characters, so no viewer has to read the structure as we do: whatever could
begin a tag or an image is written as an entity, in code as much as in prose.
"""

import re
from itertools import pairwise
from textwrap import indent

from glasschat.tui.markup.cells import split_cells
from glasschat.tui.markup.inline import SpanKind, find_spans
from glasschat.tui.markup.languages import known_languages
from glasschat.tui.markup.lines import Kind, Line, code_of, read_blocks, without_markers
from glasschat.tui.text import safe

DEEPEST_MARGIN = 16  # columns, of the margin that each line of code or of a table repeats

# The last character of each match is the one to escape.
_TAG_OR_IMAGE = r"<(?=[A-Za-z/!?])|!\["
_FENCE = r"(?<=``)`|(?<=~~)~"  # left open, it would swallow the messages after it
_ATTRIBUTE = r"\b(?:on[a-z]{3,30}|style|src|href)="  # some dialects read these in braces
_LINK = r"\]\((?!https?://)|\]:"
# Code such as `calls[n](x)` could at worst become a link that leads nowhere.
_LINK_WITH_A_SCHEME = r"\][(:]\s*<?[^()\[\]\s]*[:&\\]"
_LIVE = re.compile("|".join([_TAG_OR_IMAGE, _FENCE, _ATTRIBUTE, _LINK]), re.IGNORECASE)
_LIVE_IN_CODE = re.compile(
    "|".join([_TAG_OR_IMAGE, _FENCE, _ATTRIBUTE, _LINK_WITH_A_SCHEME]), re.IGNORECASE
)
# Signs that a viewer would take for markup, and so leave out.
_LOST_SIGN = re.compile(
    r"(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])|\\(?![^\W_]| )|`|&(?=#?\w+;)|~(?=~)|(?<=~)~"
)
_ANY_SIGN = re.compile(r"[\\`*_\[\]<&#~|$]|^[>+-]")
_HTML_SIGN = re.compile("[<&]")
_NAMED_ENTITIES = {"<": "&lt;", "&": "&amp;"}
_BACKSLASHED = "\\`*_#>"  # these are easier to read so, and every dialect knows them


def _entity(sign: str) -> str:
    return _NAMED_ENTITIES.get(sign, f"&#{ord(sign)};")


def _escaped(text: str, places: set[int], backslashed: str = _BACKSLASHED) -> str:
    """Escapes the characters at `places`, and whatever is live. All prose passes through here."""
    characters = list(text)
    for at in places:
        characters[at] = "\\" + text[at] if text[at] in backslashed else _entity(text[at])
    for live in _LIVE.finditer(text):
        at = live.end() - 1
        characters[at] = _entity(text[at])
    return "".join(characters)


def _places(signs: re.Pattern[str], text: str) -> set[int]:
    return {sign.start() for sign in signs.finditer(text)}


def _clean(text: str) -> str:
    return safe(text.replace("\r\n", "\n"))


def literal(text: str) -> str:
    """One line in which nothing is markup."""
    line = _clean(text).replace("\n", " ").strip()
    return _escaped(line, _places(_ANY_SIGN, line))


def folded(title: str, text: str) -> str:
    lines = "\n".join(map(literal, text.replace("\r\n", "\n").split("\n")))
    return f"<details>\n<summary>{literal(title)}</summary>\n\n{lines}\n\n</details>"


def _needs_no_escapes(kind: SpanKind, whole: str) -> bool:
    """True of code, and of a formula that reads the same in a viewer that knows no formulas."""
    is_plain_formula = whole.startswith("$") and not {"*", "`"} & set(whole)
    return (kind == "code" or is_plain_formula) and not _LIVE.search(whole)


def _inline(text: str) -> str:
    """Keeps the markup that the screen draws, and escapes the signs that the screen shows."""
    places = _places(_LOST_SIGN, text)
    for kind, start, stop, signs in find_spans(text):
        if kind in ("bold", "italic", "struck"):
            size = signs or len("~~")
            places -= {*range(start, start + size), *range(stop - size, stop)}
        elif _needs_no_escapes(kind, text[start:stop]):
            places -= set(range(start, stop))
    return _escaped(text, places)


def _table_row(cells: list[str]) -> str:
    return "| " + " | ".join(_inline(cell).replace("|", "\\|") for cell in cells) + " |"


def _prose(line: Line) -> str:
    if line.kind is Kind.RULE:
        return "---"
    if line.table:
        margin = line.margin[:DEEPEST_MARGIN]
        rows = [split_cells(line.text, len(line.table.header))]
        if line.kind is Kind.TABLE_HEAD:
            rows.append(line.table.alignments)
        return "\n".join(margin + _table_row(cells) for cells in rows)
    text = _inline(line.text)
    if line.kind is Kind.HEADING:
        return f"{line.margin}{'#' * line.level} {text.removeprefix('# ')}"
    return line.margin + re.sub(r"^(?=#|>)", r"\\", text)


def _preformatted(code: str) -> str:
    """A fence would show entities as they are written, and this shows what they stand for."""
    escaped = _escaped(code, _places(_HTML_SIGN, code), backslashed="")
    return f"<pre><code>{escaped}\n</code></pre>"


def _fenced(code: str, language: str) -> str:
    return f"```{language}\n{code}\n```"


def code_block(text: str) -> str:
    code = _clean(text)
    return _preformatted(code) if _LIVE_IN_CODE.search(code) else _fenced(code, "text")


def _code_lines(opening: Line, code: str) -> list[str]:
    info = opening.text if opening.kind is Kind.FENCE else ""
    # Some viewers run code in a language of their own, so an unknown name becomes a caption.
    caption = "" if info.lower() in known_languages() else info
    lines = []
    if caption or opening.margin.strip(" \t>"):
        lines.append(opening.margin + literal(caption))
    if _LIVE_IN_CODE.search(code):
        return [*lines, "", _preformatted(code), ""]
    margin = without_markers(opening.margin)[:DEEPEST_MARGIN]
    return [*lines, indent(_fenced(code, "" if caption else info), margin, lambda _: True)]


def inert(text: str) -> str:
    lines: list[str] = []
    for block in read_blocks(_clean(text)):
        first = block[0]
        code = code_of(block)
        if first.blanks:
            lines.append("")
        lines += [_prose(first)] if code is None else _code_lines(first, code.removesuffix("\n"))
    kept = (line for before, line in pairwise(["", *lines]) if line or before)
    return "\n".join(kept).rstrip("\n")
