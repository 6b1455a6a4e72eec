"""Choose a model."""

from contextlib import closing
from typing import ClassVar, NamedTuple

from textual.binding import Binding, BindingType

from glasschat.engine.options import Available
from glasschat.engine.service.client import EngineClient
from glasschat.engine.service.requests import ConvertedCopies, ListModels
from glasschat.tui.drawing.text import model_row, one_line, size_label
from glasschat.tui.screens.dialogs import Choose, Picker
from glasschat.weights.common.errors import GlasschatError


class Choice(NamedTuple):
    model: str
    server: str | None = None


def _served_row(model: Available) -> str:
    return f"{'':21}{model.source:<26}{one_line(model.name)}"


class ModelsScreen(Picker[Choice]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+d", "prune", "prune converted copies", priority=True)
    ]

    def __init__(self, server: str | None = None) -> None:
        columns = f"{'size':>7}  {'memory':<12}{'where':<14}{'licence':<12}model"
        super().__init__("Models", "Filter, or type a Hugging Face id, a URL or a path", columns)
        self._models: list[Available] = []
        self._server = server
        self._served: list[Available] = []
        self._shown: list[Choice] = []
        self._converted = 0

    def on_mount(self) -> None:
        self.attempt(self._list)

    async def _list(self, *, prune: bool = False) -> None:
        self.say("Looking for models…")
        problem = ""
        with closing(EngineClient()) as engine:  # one of its own: the chat's may be busy loading
            if self._server:
                try:
                    self._served = await engine.ask(ListModels(self._server))
                except GlasschatError as error:
                    problem = str(error)
                self._show()
            self._converted = await engine.ask(ConvertedCopies(remove=prune))
            self._models = await engine.ask(ListModels())
        self._show((self.choices.highlighted or 0) if self._served else 0)
        copies = f"glasschat's converted copies take {size_label(self._converted)}."
        self.say(problem or copies, error=bool(problem))

    def on_input_changed(self) -> None:
        self._show()

    def _show(self, highlighted: int = 0) -> None:
        typed = self.field.value.strip()
        matching = [model for model in self._models if typed.casefold() in model.name.casefold()]
        served = [model for model in self._served if typed.casefold() in model.name.casefold()]
        rows = [_served_row(model) for model in served]
        rows += [model_row(m._replace(name=m.name.rpartition("/")[2])) for m in matching]
        self._shown = [Choice(model.model, self._server) for model in served]
        self._shown += [Choice(model.model) for model in matching]
        if typed:
            rows.append(f"Load {typed!r} on this machine" if self._server else f"Load {typed!r}")
            self._shown.append(Choice(typed))
        self.fill(rows, highlighted)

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
