"""glasschat's two themes, and the drawing palette for any theme."""

from functools import cache

from textual.color import BLACK, WHITE, Color
from textual.theme import Theme

from glasschat.tui.drawing.palette import Palette

LEAST_CONTRAST = 5.4  # leaves the 4.5 that WCAG asks of text on a band too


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


def _luminance(colour: Color) -> float:
    """As WCAG defines it."""
    red, green, blue = (
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4
        for part in colour.normalized
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def _readable(colour: str, background: str, *, dark: bool) -> str:
    """The colour, lightened or darkened until text in it stands out from the background."""
    ink = Color.parse(colour)
    if ink.ansi is not None:  # the terminal's own, whose shade is unknown
        return ink.rich_color.name
    paper = _luminance(Color.parse(background))
    for percent in range(0, 101, 4):
        shade = ink.blend(WHITE if dark else BLACK, percent / 100)
        darker, lighter = sorted((_luminance(shade), paper))
        if (lighter + 0.05) / (darker + 0.05) >= LEAST_CONTRAST:
            break
    return shade.hex6.lower()


@cache
def _palette(dark: bool, primary: str, background: str | None, colour: bool) -> Palette:
    if background is None or Color.parse(background).ansi is not None:
        background = "#121212" if dark else "#efefef"  # Textual's defaults
    return Palette(
        dark,
        accent_colour=_readable(primary, background, dark=dark),
        muted_colour=_readable("#8a919c" if dark else "#626b77", background, dark=dark),
        background_colour=Color.parse(background).hex6.lower(),
        unsure_colour=_readable("#e5c07b" if dark else "#955800", background, dark=dark),
        colour=colour,
    )


def palette_of(theme: Theme, *, colour: bool = True) -> Palette:
    return _palette(theme.dark, theme.primary, theme.background, colour)
