"""The sampling settings, beside what they do to the current token.

The form is made from the schema.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.events import DescendantFocus
from textual.widgets import Input, Static

from glasschat.engine.sampling.settings import PRESETS, SETTINGS, SettingError, spelled
from glasschat.tui.drawing.sampler_effect import sampler_effect
from glasschat.tui.sampling_text import to_text
from glasschat.tui.screens.dialogs import Choose
from glasschat.tui.screens.page import Page, show_notice
from glasschat.tui.session.session import Session
from glasschat.tui.widgets.figure import FigureView
from glasschat.weights.common.errors import GlasschatError

PARAMETER_OF = {
    "xtc_threshold": "xtc_probability",
    "dry_base": "dry_multiplier",
    "dry_allowed": "dry_multiplier",
}
LIST_HINT = ' Write a, b or, to keep spaces, " a", "\\n".'


class SamplerScreen(Page[None]):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "app.focus_previous", show=False, priority=True),
        Binding("down", "app.focus_next", "field", key_display="↑↓", priority=True),
        Binding("enter", "app.focus_next", "next", priority=True),
        Binding("f2", "preset", "presets"),
        Binding("f4", "reset", "reset"),
        Binding("f12", "save", "save as default"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__("Sampling")
        self._tuner = session.tuner
        state = session.state
        self._state = state
        self._applied = {name: to_text(getattr(state.sampling, name)) for name in SETTINGS}
        self._fields = {
            name: Input(value, name=name, compact=True) for name, value in self._applied.items()
        }
        self._problems = {name: Static(markup=False, classes="notice") for name in SETTINGS}
        self._rows = {
            name: Horizontal(Static(spelled(name), classes="label"), field, classes="field")
            for name, field in self._fields.items()
        }
        self._unavailable = state.engine.info.unavailable if state.engine.info else ()
        self._before_focus = state.changes
        self._help = Static(markup=False, classes="hint", id="about")
        self._stages = FigureView()

    def content(self) -> ComposeResult:
        with Horizontal():
            with VerticalScroll(id="form", can_focus=False):
                for name, row in self._rows.items():
                    yield row
                    yield self._problems[name]
            yield self._stages
        yield self._help

    def on_mount(self) -> None:
        self._hide_unavailable()
        self.attempt(self._show_stages)

    def _hide_unavailable(self) -> None:
        """One that is set all the same stays in view, so that it can be switched off."""
        defaults = self._state.sampling_with({})
        for name in self._unavailable:
            is_set = getattr(self._state.sampling, name) != getattr(defaults, name)
            self._rows[name].display = is_set
            if is_set:
                off = to_text(getattr(defaults, name))
                remedy = f"Set it to {off}." if off else "Clear it."
                show_notice(self._problems[name], f"The server lacks this. {remedy}", error=True)
        for name, leader in PARAMETER_OF.items():
            self._rows[name].display = leader not in self._unavailable

    def on_descendant_focus(self, event: DescendantFocus) -> None:
        if setting := SETTINGS.get(event.widget.name or ""):
            self._help.update(setting.help + LIST_HINT if setting.kind is tuple else setting.help)
            self._before_focus = self._state.changes

    def on_input_changed(self, event: Input.Changed) -> None:
        name = event.input.name or ""
        if event.value != self._applied[name]:
            self._applied[name] = event.value
            self.in_order(lambda: self._apply(name, event.value))

    async def _apply(self, name: str, text: str) -> None:
        problem = ""
        try:
            await self._tuner.change(name, text)
        except SettingError as error:
            # Not even the valid values on the way here stay: typing 500 passes through 5 and 50.
            self._tuner.replace(self._before_focus)
            problem = str(error)
        show_notice(self._problems[name], problem, error=True)
        self.attempt(self._show_stages)

    async def _show_stages(self) -> None:
        info = self._state.engine.info
        excuse = (
            f"Pause a reply with {self._state.keymap['step_mode']}, and each stage's effect on "
            "the token at the cursor shows here."
        )
        step = None
        if info and info.spec:
            try:
                step = await self._tuner.preview()
            except GlasschatError as error:
                excuse = str(error)
        elif info:
            excuse = (
                "The server does the sampling, and does not tell of its stages. It cannot apply "
                f"{', '.join(map(spelled, info.unavailable))}."
            )
        if step and info:
            self.set_heading("Sampling", "what these settings do to the token at the cursor")
            self._stages.show_figure(lambda canvas: sampler_effect(step, info.vocab_size, canvas))
        else:
            self._stages.show_figure(lambda canvas: canvas.note(excuse))

    async def _replace(self, changes: Mapping[str, Any]) -> None:
        self._tuner.replace(changes)
        self._before_focus = self._state.changes
        for name, field in self._fields.items():
            self._applied[name] = to_text(getattr(self._state.sampling, name))
            field.value = self._applied[name]
            show_notice(self._problems[name], "", error=True)
        self._hide_unavailable()
        self.attempt(self._show_stages)

    def action_reset(self) -> None:
        self.in_order(lambda: self._replace({}))

    def action_preset(self) -> None:
        async def use(number: int) -> None:
            await self._replace({**self._state.changes, **list(PRESETS.values())[number]})

        self.ask(Choose("Presets", list(PRESETS)), use)

    def action_save(self) -> None:
        async def save() -> None:
            self._tuner.save_as_default()
            self.say("Saved as the default.")

        self.in_order(save)
