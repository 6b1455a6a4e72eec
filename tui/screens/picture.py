"""Saves what a page shows as a picture."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.picture import check_picture_name, to_svg
from glasschat.tui.paths import to_path
from glasschat.tui.screens.dialogs import Choose, Page
from glasschat.tui.screens.files import FilePicker
from glasschat.tui.session.scheduling import Intent
from glasschat.weights.common.atomic import AlreadyExistsError, write_file


def export_picture(
    page: Page[Any], draw: Callable[[Canvas], Sequence[Text]], title: str, name: str
) -> None:
    """At the page's size and in its theme, and always in colour."""
    width, height = page.size
    canvas = Canvas(width, max(1, height - 2), replace(page.palette, colour=True))

    async def export_to(typed: str) -> Intent | None:
        path = to_path(typed)
        check_picture_name(path)
        picture = to_svg(draw(canvas), canvas, title)

        async def write(*, overwrite: bool) -> None:
            write_file(path, picture, overwrite=overwrite, wait=False)
            page.say(f"Saved {path.absolute()}.")

        async def confirmed(choice: int) -> None:
            if choice:
                await write(overwrite=True)

        try:
            await write(overwrite=False)
        except AlreadyExistsError as error:
            question = Choose(str(error), ["Cancel", "Overwrite it"])
            return lambda: page.ask(question, confirmed)
        return None

    picker = FilePicker("Save a picture of this view", export_to, f"{name}.svg")
    page.app.push_screen(picker, lambda ask: ask and ask())
