"""The system prompt, and the saved ones."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from glasschat.tui.screens.dialogs import Ask, Choose, Page
from glasschat.tui.settings import Settings, save_setting
from glasschat.tui.widgets.editors import Editor


class SystemPromptScreen(Page[str]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+o", "use_saved", "use a saved one"),
        Binding("ctrl+s", "save", "save under a name"),
    ]

    def __init__(self, text: str, settings: Settings) -> None:
        super().__init__("System prompt: it applies when you go back")
        self._settings = settings
        self._editor = Editor(text=text, placeholder="Left empty, the model's own default is used.")

    def content(self) -> ComposeResult:
        yield self._editor

    def action_close(self) -> None:
        self.finish(self._editor.text.strip())

    def action_use_saved(self) -> None:
        async def choose() -> None:
            prompts = self._settings.prompts
            if not prompts:
                self.say("None is saved yet. Write one, and press ctrl+s.")
            elif (
                number := await self.app.push_screen_wait(Choose("Saved prompts", list(prompts)))
            ) is not None:
                self._editor.replace(
                    list(prompts.values())[number], (0, 0), self._editor.document.end
                )

        self.attempt(choose)

    def action_save(self) -> None:
        async def save() -> None:
            if name := await self.app.push_screen_wait(Ask("Save it as")):
                save_setting(name, self._editor.text, "prompts")
                self._settings.prompts[name] = self._editor.text
                self.say(f"Saved. Use it here with ctrl+o, or with --system {name}.")

        self.attempt(save)
