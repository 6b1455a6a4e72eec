"""Saves what a page shows as a picture."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.picture import check_picture_name, to_svg
from glasschat.tui.paths import to_path
from glasschat.tui.screens.files import FilePicker
from glasschat.tui.screens.overwriting import OverwriteQuestion, write_or_ask
from glasschat.tui.screens.page import Page


def export_picture(
    page: Page[Any], draw: Callable[[Canvas], Sequence[Text]], title: str, name: str
) -> None:
    """At the page's size and in its theme, and always in colour."""
    width, height = page.size
    canvas = Canvas(width, max(1, height - 2), replace(page.palette, colour=True))

    async def export_to(typed: str) -> OverwriteQuestion | None:
        path = to_path(typed)
        check_picture_name(path)
        picture = to_svg(draw(canvas), canvas, title)
        return write_or_ask(path, picture, lambda: page.say(f"Saved {path.absolute()}."))

    def ask(question: OverwriteQuestion | None) -> None:
        if question:
            page.app.push_screen(question)

    page.app.push_screen(FilePicker("Save a picture of this view", export_to, f"{name}.svg"), ask)
