"""Fenced code, highlighted."""

from collections.abc import Sequence
from functools import cache

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax, SyntaxTheme

from glasschat.tui.drawing.marks import marked
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.wrapping import NARROWEST, Row, deepest_indent, wrap
from glasschat.tui.markup.languages import known_languages
from glasschat.tui.markup.lines import Line


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language, stripnl=False)


@cache
def _theme(dark: bool) -> SyntaxTheme:
    return Syntax.get_theme("one-dark" if dark else "friendly")


def _highlighted(lines: Sequence[str], language: str, theme: SyntaxTheme) -> list[Row]:
    code = "".join(line + "\n" for line in lines)
    tokens = list(_lexer(language).get_tokens(code)) if language in known_languages() else []
    if "".join(text for _, text in tokens) != code:  # some lexers rewrite or skip what they read
        return [[Segment(line, theme.get_background_style())] for line in lines]
    segments = (Segment(text, theme.get_style_for_token(kind)) for kind, text in tokens)
    return list(Segment.split_lines(segments))


def _boxed(line: Row, width: int, background: Style) -> list[Row]:
    padding = 1 if width > 2 * NARROWEST else 0
    inner = width - 2 * padding
    text = "".join(segment.text for segment in line)
    indent = len(text) - len(text.lstrip(" "))
    hang = Segment(" " * min(indent + 2, deepest_indent(inner)), background)
    edge = Segment(" " * padding, background)
    rows = wrap(line, inner, [hang])
    return [Segment.adjust_line_length([edge, *row], width, background) for row in rows]


def info_rows(info: str, width: int, palette: Palette) -> list[Row]:
    background = _theme(palette.dark).get_background_style()
    return _boxed([Segment(info, background + palette.muted)], width, background)


def code_rows(lines: Sequence[Line], width: int, palette: Palette) -> list[Row]:
    theme = _theme(palette.dark)
    highlighted = _highlighted([line.text for line in lines], lines[0].language.lower(), theme)
    background = theme.get_background_style()
    rows: list[Row] = []
    for line, segments in zip(lines, highlighted, strict=True):
        rows += _boxed(marked(segments, line.marks, palette), width, background)
    return rows
