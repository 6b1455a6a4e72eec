"""glasschat's two themes, and the drawing palette for any theme."""

from functools import cache

from textual.color import Color
from textual.theme import Theme

from glasschat.tui.drawing.palette import Palette


def _theme(
    name: str, accent: str, ink: str, paper: str, surface: str, panel: str, *, dark: bool
) -> Theme:
    error = "#f08070" if dark else "#b8321f"
    return Theme(
        name,
        accent,
        accent=accent,
        error=error,
        foreground=ink,
        background=paper,
        surface=surface,
        panel=panel,
        dark=dark,
    )


THEMES = (
    _theme("glass-dark", "#5fb4e6", "#dde1e7", "#14171c", "#1c2027", "#2a303a", dark=True),
    _theme("glass-light", "#0b67a8", "#1d232b", "#fbfbf9", "#eff1f2", "#d5dae0", dark=False),
)


@cache
def _palette(dark: bool, primary: str) -> Palette:
    return Palette(dark, Color.parse(primary).rich_color.name, "#8a919c" if dark else "#626b77")


def palette_of(theme: Theme) -> Palette:
    return _palette(theme.dark, theme.primary)
