"""A form for the model's edits."""

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input, Static

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.tui.drawing.key_hints import KeyHint
from glasschat.tui.screens.page import Page
from glasschat.tui.session.session import Session
from glasschat.tui.settings import edits_from
from glasschat.tui.text import same_width_safe

# Each field's label, and what it shows while it is empty.
FIELDS = {
    "off": ("switch off", "parts, such as 9.6 10.mlp 3.attention"),
    "scale": ("scale", "such as 9.6=2 10.mlp=0.5"),
    "toward": ("steer toward", "a text with what you want more of"),
    "away": ("and away from", "a like text without it"),
    "steer": ("or by a file", "a control vector, .gguf"),
    "steer_strength": ("strength", "1; a negative one goes the other way"),
}


def _as_typed(edits: ModelEdits) -> dict[str, str]:
    return {
        "off": " ".join(edits.off),
        "scale": " ".join(edits.scale),
        "toward": " ".join(edits.toward),
        "away": " ".join(edits.away),
        "steer": edits.steer or "",
        "steer_strength": "" if edits.steer_strength == 1 else f"{edits.steer_strength:g}",
    }


class EditsScreen(Page[None]):
    """It stays open, with what was typed, for as long as the edits are refused."""

    HINTS = (KeyHint("enter", "apply", "enter"),)
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "app.focus_next", "field", key_display="↑↓"),
        Binding("up", "app.focus_previous", show=False),
        Binding("ctrl+r", "remove_all", "remove all"),
    ]

    def __init__(self, session: Session) -> None:
        info = session.state.engine.ready()
        assert info.spec is not None
        size = f"layers 0 to {len(info.spec.layers) - 1}, heads 0 to {info.spec.heads - 1}"
        super().__init__("Edit the model", size, small=True)
        self._editor = session.model_editor
        typed = _as_typed(info.edits)
        self._inputs = {
            name: Input(same_width_safe(typed[name]), hint, compact=True, select_on_focus=False)
            for name, (_, hint) in FIELDS.items()
        }

    def content(self) -> ComposeResult:
        for name, (label, _) in FIELDS.items():
            yield Horizontal(Static(label, classes="label"), self._inputs[name], classes="field")

    def _typed_edits(self) -> ModelEdits:
        typed = {name: field.value.strip() for name, field in self._inputs.items()}
        given = {name: text for name, text in typed.items() if text}
        texts: dict[str, str] = {
            name: given.pop(name) for name in ("toward", "away") if name in given
        }
        strength = given.pop("steer_strength", 1)
        edits = edits_from(given).with_changes(texts)
        return edits.with_changes({"steer_strength": strength}) if edits.steers else edits

    @on(Input.Submitted)
    def _apply(self) -> None:
        async def apply() -> None:
            await self._editor.apply(self._typed_edits())
            self.finish()

        self.in_order(apply)

    def action_remove_all(self) -> None:
        async def remove() -> None:
            await self._editor.apply(UNEDITED)
            self.finish()

        self.in_order(remove)
