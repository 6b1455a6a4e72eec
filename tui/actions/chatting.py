"""The actions of a plain chat."""

from glasschat.tui.actions.registry import HANDLERS, Invocation, handler
from glasschat.tui.screens.dialogs import Choose
from glasschat.tui.screens.history import HistoryScreen
from glasschat.tui.screens.main.document import DocumentScreen
from glasschat.tui.screens.models import ModelsScreen
from glasschat.tui.screens.palette import PaletteScreen
from glasschat.tui.screens.system_prompt import SystemPromptScreen
from glasschat.tui.widgets.messages import Perform
from glasschat.weights.common.errors import UsageError

HANDLERS.update(
    stop=lambda use: use.session.stop(),
    continue_reply=lambda use: use.session.sender.continue_reply(),
    regenerate=lambda use: use.session.regenerate(),
    previous_branch=lambda use: use.session.navigator.flip(-1),
    next_branch=lambda use: use.session.navigator.flip(1),
    earlier_fork=lambda use: use.session.navigator.move_to_fork(-1),
    later_fork=lambda use: use.session.navigator.move_to_fork(1),
    new_chat=lambda use: use.session.switcher.start_afresh(),
    switch_mode=lambda use: use.session.switcher.switch_mode(),
    save_defaults=lambda use: use.session.tuner.save_as_default(),
    scroll_up=lambda use: use.screen.scroll_by_page(-1),
    scroll_down=lambda use: use.screen.scroll_by_page(1),
    quit=lambda use: use.app.exit(),
)


@handler
async def edit(use: Invocation) -> None:
    if isinstance(use.screen, DocumentScreen):
        await use.session.navigator.leave_step_mode()
        use.session.set_display(as_tokens=False)
        use.screen.edit()
    else:
        await use.session.drafter.edit_message()


@handler
async def history(use: Invocation) -> None:
    page = HistoryScreen(use.session, use.argument)
    await use.open(page, lambda found: use.session.switcher.open_stored(*found))


@handler
async def models(use: Invocation) -> None:
    switcher = use.session.models
    engine = use.state.engine
    page = ModelsScreen(
        engine.options,
        switcher.server,
        engine.client.memory() if engine.client else 0,
        query=use.argument,
        accept=bool(use.argument),
    )
    await use.open(page, lambda choice: switcher.switch(choice.model, choice.server))


@handler
async def system_prompt(use: Invocation) -> None:
    session = use.session
    if use.argument:
        text = session.settings.prompts.get(use.argument, use.argument)
        await session.tuner.set_system_prompt(text)
    else:
        await use.open(SystemPromptScreen(session), session.tuner.set_system_prompt)


@handler
async def theme(use: Invocation) -> None:
    names = sorted(use.app.available_themes, key=lambda name: not name.startswith("glass"))

    def change(name: str) -> None:
        if name not in names:
            raise UsageError(f"There is no theme {name!r:.40}. Choose from {', '.join(names)}.")
        use.app.theme = name
        use.session.set_theme(name)

    if use.argument:
        change(use.argument.lower())
    else:
        await use.open(
            Choose("Theme", names, names.index(use.app.theme)), lambda n: change(names[n])
        )


@handler
async def palette(use: Invocation) -> None:
    await use.open(
        PaletteScreen(use.state.keymap), lambda name: use.app.post_message(Perform(name))
    )


def copy_text(use: Invocation, text: str) -> None:
    use.app.copy_to_clipboard(text)
    use.state.notifier.say(
        "Sent to the terminal's clipboard. If it does not arrive, "
        f"{use.state.keymap['export']} exports to a file."
    )


@handler
async def interrupt(use: Invocation) -> None:
    screen = use.screen
    if selected := screen.get_selected_text() or getattr(screen.focused, "selected_text", ""):
        copy_text(use, selected)
        screen.clear_selection()
    elif use.state.running:
        await use.session.navigator.pause()
    else:
        use.app.exit(return_code=130)
