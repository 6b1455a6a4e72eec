"""The actions that change the model."""

from collections.abc import Awaitable, Callable

from glasschat.tui.actions.registry import HANDLERS, Invocation, handler
from glasschat.tui.screens.edits import EditsScreen
from glasschat.tui.screens.side_by_side import SideBySide


@handler
async def edits(use: Invocation) -> None:
    use.session.model_editor.editable()
    await use.open(EditsScreen(use.session))


async def _at_once_or_in_the_form(use: Invocation, act: Callable[[str], Awaitable[None]]) -> None:
    await (act(use.argument) if use.argument else edits(use))


HANDLERS.update(
    switch_off=lambda use: _at_once_or_in_the_form(use, use.session.model_editor.switch_off),
    scale=lambda use: _at_once_or_in_the_form(use, use.session.model_editor.scale),
    steer=lambda use: _at_once_or_in_the_form(use, use.session.model_editor.steer),
    unedit=lambda use: use.session.model_editor.switch_on(use.argument),
)


@handler
async def beside_unedited(use: Invocation) -> None:
    pair = await use.session.model_editor.unedited_beside()
    await use.open(SideBySide(pair, use.state, "unedited and edited, with the same seed"))
