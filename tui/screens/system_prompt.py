"""The system prompt, and the saved ones."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from glasschat.tui.screens.dialogs import Ask, Choose
from glasschat.tui.screens.page import Page
from glasschat.tui.session.session import Session
from glasschat.tui.widgets.editors import Editor


class SystemPromptScreen(Page[str]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+o", "use_saved", "use a saved one"),
        Binding("ctrl+s", "save", "save under a name"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__("System prompt", "it applies when you go back", small=True)
        self._session = session
        placeholder = "Left empty, the model's own default is used."
        self._editor = Editor(session.state.conversation.system, placeholder=placeholder)

    def content(self) -> ComposeResult:
        yield self._editor

    def on_mount(self) -> None:
        self._editor.move_cursor(self._editor.document.end)

    def action_close(self) -> None:
        self.finish(self._editor.text.strip())

    def action_use_saved(self) -> None:
        prompts = self._session.settings.prompts

        async def use(number: int) -> None:
            self._editor.replace(list(prompts.values())[number], (0, 0), self._editor.document.end)

        if prompts:
            self.ask(Choose("Saved prompts", list(prompts)), use)
        else:
            self.say("None is saved yet. Write one, and press ctrl+s.")

    def action_save(self) -> None:
        async def save(name: str) -> None:
            self._session.tuner.save_system_prompt(name, self._editor.text)
            self.say(f"Saved. Use it with ctrl+o here, /system {name} or --system {name}.")

        self.ask(Ask("Save it as"), save)
