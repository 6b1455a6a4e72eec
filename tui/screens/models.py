"""Choose a model."""

from contextlib import closing
from typing import ClassVar

from textual.binding import Binding, BindingType

from glasschat.engine.options import Available
from glasschat.engine.service.client import EngineClient
from glasschat.engine.service.requests import ConvertedCopies, ListModels
from glasschat.tui.drawing.text import model_row, size_label
from glasschat.tui.screens.dialogs import Choose, Picker


class ModelsScreen(Picker[str]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+d", "prune", "prune converted copies", priority=True)
    ]

    def __init__(self) -> None:
        columns = f"{'size':>7}  {'memory':<12}{'where':<14}{'licence':<12}model"
        super().__init__("Models", "Filter, or type a Hugging Face id, a URL or a path", columns)
        self._models: list[Available] = []
        self._shown: list[str] = []
        self._converted = 0

    def on_mount(self) -> None:
        self.attempt(self._list)

    async def _list(self, *, prune: bool = False) -> None:
        self.say("Looking for models…")
        with closing(EngineClient()) as engine:  # one of its own: the chat's may be busy loading
            self._converted = await engine.ask(ConvertedCopies(remove=prune))
            self._models = await engine.ask(ListModels())
        self.on_input_changed()
        self.say(f"glasschat's converted copies take {size_label(self._converted)}.")

    def on_input_changed(self) -> None:
        typed = self.field.value.strip()
        matching = [model for model in self._models if typed.casefold() in model.name.casefold()]
        rows = [model_row(model._replace(name=model.name.rpartition("/")[2])) for model in matching]
        self._shown = [model.model for model in matching] + [typed] * bool(typed)
        self.fill(rows + [f"Load {typed!r}"] * bool(typed))

    def chosen(self, number: int | None) -> None:
        if number is not None:
            self.finish(self._shown[number])

    def action_prune(self) -> None:
        async def prune() -> None:
            question = (
                f"Delete {size_label(self._converted)} of converted copies? They are made again "
                "when needed."
            )
            if await self.app.push_screen_wait(Choose(question, ["Keep them", "Delete them"])):
                await self._list(prune=True)

        self.attempt(prune, "prune")
