"""The sampling settings, beside what they do to the current token.

The form is made from the schema.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.events import DescendantFocus
from textual.widgets import Input, Static
from textual.worker import WorkerCancelled

from glasschat.engine.sampling.settings import (
    PRESETS,
    SETTINGS,
    Sampling,
    SettingError,
    expectation,
    spelled,
)
from glasschat.engine.service.requests import CheckSettings
from glasschat.engine.steps import Step
from glasschat.tui.drawing.candidates import stage_table
from glasschat.tui.drawing.charts import wrapped
from glasschat.tui.drawing.text import same_width_safe
from glasschat.tui.screens.dialogs import Choose, Page, show_notice
from glasschat.tui.session.chat import Chat
from glasschat.tui.widgets.lines import Drawing
from glasschat.weights.common.errors import GlasschatError

SWITCHES = {"on": True, "off": False, "true": True, "false": False}
PARAMETER_OF = {
    "xtc_threshold": "xtc_probability",
    "dry_base": "dry_multiplier",
    "dry_allowed": "dry_multiplier",
}
LIST_HINT = ' Write a, b or, to keep spaces, " a", "\\n".'


def to_field(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(json.dumps(item, ensure_ascii=False) for item in value)
    if isinstance(value, bool):
        return "on" if value else "off"
    return (
        ""
        if value is None
        else f"{value:g}"
        if isinstance(value, float)
        else same_width_safe(str(value).replace("\n", " "))
    )


def from_field(name: str, text: str) -> Any:
    setting = SETTINGS[name]
    try:
        if setting.kind is tuple:
            quoted = text.lstrip().startswith('"')
            return (
                json.loads(f"[{text}]")
                if quoted
                else [part.strip() for part in text.split(",") if part.strip()]
            )
        if not text.strip() and getattr(Sampling, name) is None:
            return None
        return SWITCHES[text.strip().lower()] if setting.kind is bool else setting.kind(text)
    except (ValueError, KeyError, RecursionError):
        wanted = (
            "texts in double quotes, with commas between"
            if setting.kind is tuple
            else expectation(setting)
        )
        raise SettingError(name, f"{spelled(name)} must be {wanted}.") from None


class SamplerScreen(Page[None]):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "app.focus_previous", "field", key_display="↑↓", priority=True),
        Binding("down,enter", "app.focus_next", show=False, priority=True),
        Binding("f2", "preset", "presets"),
        Binding("f4", "reset", "defaults"),
    ]

    def __init__(self, chat: Chat, peek: Callable[[Sampling], Awaitable[Step | None]]) -> None:
        super().__init__("Sampling")
        self._chat, self._peek = chat, peek
        values = {name: to_field(getattr(chat.sampling, name)) for name in SETTINGS}
        self._fields = {
            name: Input(value, name=name, compact=True) for name, value in values.items()
        }
        self._problems = {name: Static(markup=False, classes="notice") for name in SETTINGS}
        self._rows = {
            name: Horizontal(Static(spelled(name), classes="label"), field, classes="field")
            for name, field in self._fields.items()
        }
        self._unavailable = chat.link.info.unavailable if chat.link.info else ()
        self._applied = values
        self._before_focus: dict[str, Any] = dict(chat.changes)
        self._help, self._stages = Static(markup=False, classes="hint"), Drawing()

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
        defaults = self._chat.sampling_with({})
        for name in self._unavailable:
            is_set = getattr(self._chat.sampling, name) != getattr(defaults, name)
            self._rows[name].display = is_set
            if is_set:
                off = to_field(getattr(defaults, name))
                remedy = f"Set it to {off}." if off else "Clear it."
                show_notice(self._problems[name], f"The server lacks this. {remedy}", error=True)
        for name, leader in PARAMETER_OF.items():
            self._rows[name].display = leader not in self._unavailable

    def on_descendant_focus(self, event: DescendantFocus) -> None:
        if setting := SETTINGS.get(event.widget.name or ""):
            self._help.update(setting.help + LIST_HINT * (setting.kind is tuple))
            self._before_focus = dict(self._chat.changes)

    def on_input_changed(self, event: Input.Changed) -> None:
        name = event.input.name or ""
        if event.value != self._applied[name]:
            self._applied[name] = event.value
            self.attempt(lambda: self._apply(name, event.value), group=name)

    async def _apply(self, name: str, text: str) -> None:
        chat, problem = self._chat, ""
        try:
            value = from_field(name, text)
            sampling = chat.sampling_with(chat.changes | {name: value})
            if name in self._unavailable:
                # Alone, so that several can be switched off one after another.
                await chat.link.ask(CheckSettings(chat.sampling_with({name: value})))
            elif chat.link.info and chat.link.info.spec and SETTINGS[name].kind in (str, tuple):
                await chat.link.ask(CheckSettings(sampling))
            chat.changes[name] = value
        except SettingError as error:
            # Not even the valid values on the way here stay: typing 500 passes through 5 and 50.
            chat.changes.pop(name, None)
            chat.changes |= {key: old for key, old in self._before_focus.items() if key == name}
            problem = str(error)
        show_notice(self._problems[name], problem, error=True)
        self.attempt(self._show_stages)

    async def _show_stages(self) -> None:
        info, excuse = (
            self._chat.link.info,
            (
                "Pause a reply with ctrl+t, and each stage's effect on the token at the cursor "
                "shows here."
            ),
        )
        step = None
        if info and info.spec:
            try:
                step = await self._peek(self._chat.sampling)
            except GlasschatError as error:
                excuse = str(error)
        elif info:
            excuse = (
                "The server does the sampling, and does not tell of its stages. It cannot apply "
                f"{', '.join(map(spelled, info.unavailable))}."
            )
        if step and info:
            self.heading.update("Sampling: what these settings do to the token at the cursor")
            self._stages.show(
                lambda width, palette: stage_table(step, width, info.vocab_size, palette)
            )
        else:
            self._stages.show(lambda width, palette: wrapped(excuse, width, palette.muted))

    def _replace(self, changes: dict[str, Any]) -> None:
        self._chat.changes, self._before_focus = changes, dict(changes)
        for name, field in self._fields.items():
            field.value = self._applied[name] = to_field(getattr(self._chat.sampling, name))
            show_notice(self._problems[name], "", error=True)
        self._hide_unavailable()
        self.attempt(self._show_stages)

    def action_reset(self) -> None:
        self._replace({})

    def action_preset(self) -> None:
        def apply(number: int | None) -> None:
            if number is not None:
                self._replace(self._chat.changes | list(PRESETS.values())[number])

        self.app.push_screen(Choose("Presets", list(PRESETS)), apply)

    async def action_close(self) -> None:  # type: ignore[override]
        for worker in [w for w in self.workers if w.node is self and w.group in SETTINGS]:
            with suppress(WorkerCancelled):
                await worker.wait()  # a pattern that is still being checked must not be lost
        self.finish()
