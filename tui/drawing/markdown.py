"""Markdown as lines, drawn a block at a time so that a streaming reply redraws only its end."""

import re
from collections.abc import Iterator
from functools import cache
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax
from rich.theme import Theme

from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.text import safe

Line = list[Segment]
LONG_BLOCK = 600  # characters, past which a block is drawn in parts
LONG_LINE = 3000
# With HTML off, tags such as <think> are text like any other.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_OUTLINER = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")


def _plain_newline(state: StateInline, silent: bool) -> bool:
    """A poem keeps its lines, and code without a fence keeps its indentation."""
    if state.src[state.pos] != "\n":
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
    state.pos += 1
    return True


_PARSER.inline.ruler.at("newline", _plain_newline)


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n")
        yield Syntax(code, self.lexer_name, theme=self.theme, word_wrap=True, padding=(0, 1))


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
    }

    def __init__(self, source: str, palette: Palette) -> None:
        self.markup, self.parsed = source, _PARSER.parse(source)
        self.code_theme = self.inline_code_theme = "one-dark" if palette.dark else "friendly"
        self.justify, self.style, self.hyperlinks, self.inline_code_lexer = (
            None,
            "none",
            False,
            None,
        )
        for token in (child for block in self.parsed for child in block.children or ()):
            token.content = safe(token.content)  # an entity may spell a control character


@cache
def _console(palette: Palette) -> Console:
    styles = dict.fromkeys(("code", "item.bullet", "item.number", "link"), palette.accent)
    styles |= dict.fromkeys(("block_quote", "link_url", "hr", "table.border"), palette.muted)
    styles |= dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "table.header"), Style(bold=True))
    return Console(theme=Theme({f"markdown.{name}": style for name, style in styles.items()}))


def _draw(source: str, width: int, palette: Palette) -> list[Line]:
    console = _console(palette)
    options = console.options.update(width=max(width, 8))
    lines = console.render_lines(_Markdown(source, palette), options, pad=False)
    while lines and not any(segment.text for segment in lines[0]):
        del lines[0]
    return lines


def _settled_parts(text: str) -> Iterator[tuple[str, bool, str]]:
    """Take off what more text cannot change: (that part, whether a gap follows, what is left)."""
    lines = text.split("\n")
    # The last line may be half written, and so is not trusted to begin a block.
    tokens = [t for t in _OUTLINER.parse("\n".join(lines[:-1])) if t.map]
    blocks = [token for token in tokens if token.level == 0]
    cut, gap, opening = 0, False, list[str]()
    if len(blocks) > 1:
        cut, gap = blocks[-1].map[0], True  # type: ignore[index]
    elif blocks and len(text) > LONG_BLOCK:
        first, last = blocks[0].map  # type: ignore[misc]
        items = [t.map[0] for t in tokens if t.level == 1 and t.type == "list_item_open" and t.map]
        if blocks[0].type == "fence" and last - first > 3:
            cut, opening = last - 2, [lines[first]]
        elif blocks[0].type == "paragraph_open" and last - first > 2:
            cut = last - 1
        elif len(items) > 1:
            cut = items[-1]
    if cut:
        yield "\n".join(lines[:cut]) + "\n", gap, "\n".join(opening + lines[cut:])
    elif len(lines) == 1 and len(text) > LONG_LINE:
        cut = (
            text.rfind(". ", 0, LONG_LINE) + 2
            if ". " in text[LONG_LINE // 2 : LONG_LINE]
            else LONG_LINE
        )
        yield text[:cut], False, text[cut:]


class MarkdownStream:
    def __init__(self, width: int, palette: Palette) -> None:
        self._width, self._palette = width, palette
        self._open = ""
        self.settled: list[Line] = []

    def append(self, text: str) -> list[Line]:
        """Returns the lines after `settled`, which may yet change."""
        self._open += safe(text)
        while part := next(_settled_parts(self._open), None):
            source, gap, self._open = part
            self.settled += _draw(source, self._width, self._palette) + [[]] * gap
        return _draw(self._open, self._width, self._palette)


def code_blocks(text: str) -> list[tuple[str, str]]:
    """(language, code)"""
    return [
        (t.info.strip(), t.content)
        for t in _PARSER.parse(text)
        if t.type in ("fence", "code_block")
    ]


def split_thought(text: str) -> tuple[str | None, str]:
    """A reasoning model's thought and its answer. Some templates open the thought themselves."""
    if opening := re.match(r"\s*<think>", text):
        thought, _, answer = text[opening.end() :].partition("</think>")
        return thought.strip(), answer
    thought, closed, answer = text.partition("\n</think>")
    return (thought.strip(), answer) if closed and "<think>" not in thought else (None, text)
