"""The help page's text, and the names that keys go by."""

from collections.abc import Mapping

from rich.text import Text
from textual.keys import format_key

from glasschat.tui.actions.registry import ACTIONS
from glasschat.tui.drawing.charts import side_by_side, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette

TYPING = {
    "enter": "Send the message",
    "ctrl+j": "Start a new line",
    "↑ ↓": "Recall earlier messages",
    "ctrl+p": "Open the command palette",
    "ctrl+q": "Quit",
}
STEPPING = {
    "1 to 9": "Pick the candidate of that rank",
    "click": "Move the cursor, or pick a candidate",
}
PANEL = (
    "“model” is the model's own probability for a token. “sampler” is its chance of being drawn "
    "after "
    "the sampling settings, or the stage that cut it. ▶ marks the choice. In a token, · is a "
    "space and ↵ a new line."
)
KEY_COLUMN = 11


def key_label(keys: str) -> str:
    key = keys.split(",")[0].strip()
    return key if "+" in key or key == "enter" else format_key(key)


def key_table(overrides: Mapping[str, str], *, stepping: bool) -> list[tuple[str, str]]:
    actions = (a for a in ACTIONS.values() if a.stepping == stepping)
    rows = [(key_label(overrides.get(a.name, a.keys)) or "palette", a.help) for a in actions]
    return [*rows, *STEPPING.items()] if stepping else [*TYPING.items(), *rows]


def help_lines(
    overrides: Mapping[str, str], stepping_first: bool, width: int, palette: Palette
) -> list[Text]:
    column = (width - 3) // 2 if width >= 130 else width
    sections = []
    for stepping in (stepping_first, not stepping_first):
        lines = [Text.assemble(("In step mode" if stepping else "Everywhere", BOLD))]
        for key, meaning in key_table(overrides, stepping=stepping):
            lines += side_by_side(
                [Text.assemble((f"{key:>{KEY_COLUMN - 1}}", palette.accent))],
                wrapped(meaning, column - KEY_COLUMN - 3),
                KEY_COLUMN - 1,
            )
        sections.append([*lines, Text()])
    table = (
        side_by_side(sections[0], sections[1], column)
        if column < width
        else [*sections[0], *sections[1]]
    )
    return [*wrapped(PANEL, width, palette.muted), Text(), *table]
