"""A drawing as an SVG file, which holds no script and fetches nothing."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

from rich.color import Color
from rich.console import Console
from rich.terminal_theme import SVG_EXPORT_THEME, TerminalTheme
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.heat import DARK_INK, LIGHT_INK
from glasschat.tui.text import one_line
from glasschat.weights.common.atomic import is_stream
from glasschat.weights.common.errors import UsageError

# XML has no way to hold these.
_NOT_CHARACTERS = str.maketrans("\ufffe\uffff", "\ufffd\ufffd")


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() != ".svg" and not is_stream(path):
        raise UsageError(f"A picture is saved as SVG. End {path.name!r:.80} in .svg.")


def to_svg(lines: Sequence[Text], canvas: Canvas, title: str) -> bytes:
    palette = canvas.palette
    console = Console(file=io.StringIO(), record=True, width=canvas.width, color_system="truecolor")
    for line in lines:
        console.print(line, no_wrap=True, overflow="crop")
    paper = Color.parse(palette.background_colour).get_truecolor()
    ink = Color.parse(LIGHT_INK if palette.dark else DARK_INK).get_truecolor()
    theme = TerminalTheme(paper, ink, [SVG_EXPORT_THEME.ansi_colors[n] for n in range(8)])
    svg = console.export_svg(title=one_line(title), theme=theme)
    without_fonts = re.sub(r"@font-face \{.*?\}", "", svg, count=2, flags=re.S)  # from a web host
    spaced = without_fonts.replace("<svg ", '<svg xml:space="preserve" ', 1)  # for editors
    return spaced.translate(_NOT_CHARACTERS).encode()
