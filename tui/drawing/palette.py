"""The few styles that everything is drawn in."""

import os
from dataclasses import dataclass
from functools import cached_property

from rich.color import Color, blend_rgb
from rich.console import Console
from rich.style import Style


def shows_shades(console: Console) -> bool:
    return console.color_system in ("256", "truecolor") and not os.environ.get("NO_COLOR")


@dataclass(frozen=True)
class Palette:
    dark: bool = True
    accent_colour: str = "#5fb4e6"
    muted_colour: str = "#8a919c"
    background_colour: str = "#14171c"
    unsure_colour: str = "#e5c07b"
    colour: bool = True  # whether fine shades can be shown

    @property
    def positive_colour(self) -> str:
        """Blue and orange can be told apart with any common colour blindness."""
        return "#62bcff" if self.dark else "#0a5ca3"

    @property
    def negative_colour(self) -> str:
        return "#ff9a47" if self.dark else "#b34a05"

    @cached_property
    def negative(self) -> Style:
        return Style(color=self.negative_colour)

    def wash(self, colour: str, strength: float) -> Color:
        """The background, with so much of a colour mixed in."""
        background = Color.parse(self.background_colour).get_truecolor()
        mixed = blend_rgb(background, Color.parse(colour).get_truecolor(), strength)
        return Color.from_triplet(mixed)

    @cached_property
    def accent(self) -> Style:
        return Style(color=self.accent_colour)

    @cached_property
    def muted(self) -> Style:
        return Style(color=self.muted_colour)

    @cached_property
    def heading(self) -> Style:
        return Style(color=self.accent_colour, bold=True)

    @cached_property
    def faint(self) -> Style:
        """For rules, never for text."""
        return Style(color=self.wash(self.muted_colour, 0.45))

    @cached_property
    def band(self) -> Style:
        """Behind the user's messages, and the empty part of a bar."""
        return Style(bgcolor=self.wash(self.muted_colour, 0.1))

    def on_band(self, colour: str) -> Style:
        return self.band + Style(color=colour)

    @cached_property
    def active(self) -> Style:
        return Style(color=self.accent_colour, bold=True, reverse=True)

    @cached_property
    def unsure(self) -> Style:
        return Style(color=self.unsure_colour, underline=True)

    @cached_property
    def surprise(self) -> tuple[Style, ...]:
        dark = ("#4a4226", "#7a4d1e", "#a03a30")
        light = ("#faeeb8", "#fbcd90", "#f59c8c")
        return self._scale(dark if self.dark else light)

    @cached_property
    def weight(self) -> tuple[Style, ...]:
        dark = ("#22384c", "#25587e", "#2a7ab8")
        light = ("#dcecf8", "#aed4f2", "#74b4e8")
        return self._scale(dark if self.dark else light)

    def _scale(self, backgrounds: tuple[str, ...]) -> tuple[Style, ...]:
        """Four levels, which can be told apart without colour too."""
        ink = "#f4f4f4" if self.dark else "#14171c"
        marks = ({"italic": True}, {"underline": True}, {"underline": True, "bold": True})
        shades = zip(backgrounds, marks, strict=True)
        return (Style(), *(Style(color=ink, bgcolor=shade, **mark) for shade, mark in shades))  # type: ignore[arg-type]


BOLD = Style(bold=True)
CURSOR = Style(reverse=True, bold=True)
