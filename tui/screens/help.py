"""The help page's text."""

from rich.text import Text

from glasschat.tui.drawing.layout import side_by_side, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.keymap import TASKS, Keymap

# Keys that belong to no action, and so cannot be changed.
FIXED = {
    "Write": {
        "enter": "Send the message; during a reply, queue it",
        "ctrl+j": "Start a new line",
        "↑ ↓": "Recall earlier messages",
        "//": "Begin a message with a command's name",
    },
    "Step mode: choose a token": {
        "1 to 9": "Pick the candidate of that rank",
        "click": "Move the cursor, or pick a candidate",
    },
}
PANEL = (
    "“model” is the model's own probability for a token. “sampler” is its chance of being drawn "
    "after the sampling settings, or the stage that cut it. ▶ marks the choice. In a token, · is "
    "a space and ↵ a new line. An underlined word of a reply is one of its least certain."
)
KEY_WIDTH = 9
COMMAND_WIDTH = 11
NARROWEST_COLUMN = 62
WIDEST_COLUMN = 96


def _rows(task: str, keymap: Keymap) -> list[tuple[str, str, str]]:
    """Each a key, a command and a meaning."""
    rows = [(key, "", meaning) for key, meaning in FIXED.get(task, {}).items()]
    for action in TASKS[task]:
        command = f"/{action.command.split()[0]}" if action.command else ""
        rows.append((keymap.label(action.name), command, action.help))
    return rows


def _title(title: str, width: int, palette: Palette) -> Text:
    return Text.assemble((title, BOLD), " ", ("─" * (width - len(title) - 1), palette.faint))


def _section(
    title: str, rows: list[tuple[str, str, str]], width: int, palette: Palette
) -> list[Text]:
    lines = [_title(title, width, palette)]
    key_width = max(KEY_WIDTH, *(len(key) for key, _, _ in rows))
    command_width = COMMAND_WIDTH if any(command for _, command, _ in rows) else 0
    label_width = key_width + command_width
    for key, command, meaning in rows:
        label = Text.assemble(
            (f"{key:>{key_width}}", palette.heading), (f"  {command}".rstrip(), palette.muted)
        )
        lines += side_by_side([label], wrapped(meaning, width - label_width - 3), label_width)
    return [*lines, Text()]


def help_lines(keymap: Keymap, stepping_first: bool, width: int, palette: Palette) -> list[Text]:
    count = max(1, min(3, (width + 3) // (NARROWEST_COLUMN + 3)))
    column = min(WIDEST_COLUMN, (width + 3) // count - 3)
    tasks = sorted(TASKS, key=lambda task: TASKS[task][0].stepping != stepping_first)
    sections = [_section(task, _rows(task, keymap), column, palette) for task in tasks]
    title = _title("Reading the panel", column, palette)
    sections.append([title, *wrapped(PANEL, column)])
    share = sum(map(len, sections)) / count
    columns: list[list[Text]] = [[] for _ in range(count)]
    above = 0
    for section in sections:
        columns[int((above + len(section) / 2) / share)] += section
        above += len(section)
    lines = columns.pop()
    while columns:
        lines = side_by_side(columns.pop(), lines, column)
    return lines
