"""The one table behind the keys, the slash commands, the palette, the help page and every hint."""

from collections.abc import Mapping
from typing import NamedTuple

lazy from textual.keys import format_key


class Action(NamedTuple):
    name: str  # as written under [keys] in the settings
    keys: str
    command: str  # after a slash, with its arguments
    help: str
    stepping: bool = False  # its keys work only in step mode

    @property
    def takes_argument(self) -> bool:
        return " " in self.command


def _stepping(name: str, keys: str, help: str) -> Action:
    return Action(name, keys, "", help, stepping=True)


# fmt: off
TASKS: dict[str, tuple[Action, ...]] = {
    "Set up": (
        Action("models", "ctrl+l", "model [NAME]", "Choose or download a model"),
        Action("system_prompt", "ctrl+b", "system [TEXT]",
               "Edit the system prompt, or use a saved one"),
        Action("sampling", "ctrl+s", "set [SETTING VALUE]",
               "Change sampling settings, and see each stage at work"),
        Action("save_defaults", "", "defaults", "Save the sampling settings as the default"),
        Action("theme", "", "theme [NAME]", "Change the theme"),
    ),
    "Write": (
        Action("attach", "ctrl+f", "attach [FILES]", "Attach text files to the message"),
        Action("detach", "f9", "detach", "Remove the last attachment"),
        Action("edit", "f2,ctrl+up", "edit", "Edit your last message; again, the one before it"),
        Action("outside_editor", "f5", "editor", "Write the message in $EDITOR"),
    ),
    "Steer a reply": (
        Action("stop", "escape", "stop",
               "Stop the reply, cancel a download, or leave step mode or an edit"),
        Action("continue_reply", "ctrl+g", "continue",
               "Continue a stopped reply, or a text from the cursor"),
        Action("regenerate", "ctrl+r", "retry",
               "Write the reply again as a new branch, or restart a stopped engine"),
        Action("previous_branch", "alt+left", "previous", "Show the previous branch"),
        Action("next_branch", "alt+right", "next", "Show the next branch"),
        Action("earlier_fork", "alt+up", "", "Move to the ‹ 1/2 › above"),
        Action("later_fork", "alt+down", "", "Move to the ‹ 1/2 › below"),
    ),
    "See through": (
        Action("unsure_word", "f7", "unsure", "Go to the least certain word; again, the next one"),
        Action("step_mode", "ctrl+t", "step",
               "Pause and enter step mode. With a message typed, send it paused"),
        Action("inspector", "f3", "inspect", "Why this token? Look inside the model"),
        Action("samples", "alt+s", "samples [N [TOKENS]]",
               "Draw many replies, and see where they part"),
        Action("token_view", "f4", "tokens", "Show replies as coloured tokens, or as text"),
        Action("thoughts", "f6", "unfold", "Fold or unfold thinking and attachments"),
        Action("panel", "alt+p", "panel", "Hide or show the panel"),
    ),
    "Change the model": (
        Action("edits", "alt+m", "edits", "Switch off, scale or steer parts of the model"),
        Action("switch_off", "", "off [PARTS]", "Switch off parts, such as 9.6 or 10.mlp"),
        Action("scale", "", "scale [PART=X]", "Multiply a part's output"),
        Action("steer", "", "steer [TOWARD | AWAY]",
               "Steer by two texts or by a file; a number sets the strength"),
        Action("unedit", "", "unedit [PARTS]", "Remove every edit, or those of some parts"),
        Action("beside_unedited", "alt+u", "beside",
               "Set an edited reply beside the unedited one, for the same seed"),
    ),
    "Conversations and files": (
        Action("new_chat", "ctrl+n", "new", "Start a new chat"),
        Action("history", "ctrl+o", "history [WORDS]",
               "Search, open, rename and delete conversations"),
        Action("copy", "ctrl+y", "copy", "Copy the reply, or one of its code blocks"),
        Action("export", "f10", "export [FILE]",
               "Export the conversation as Markdown, JSON or HTML"),
        Action("switch_mode", "", "raw", "Start afresh in raw completion, or in chat"),
        Action("open_file", "f8", "open [FILE]", "Open a text file, to edit and continue it"),
        Action("save_file", "f12", "save [FILE]", "Save the text of raw completion to its file"),
    ),
    "Get around": (
        Action("show_help", "f1", "help", "List every key and command"),
        Action("palette", "ctrl+p", "", "Find any action by name"),
        Action("scroll_up", "pageup", "", "Scroll up"),
        Action("scroll_down", "pagedown", "", "Scroll down"),
        Action("interrupt", "ctrl+c", "", "Copy the selection; else stop the reply; else quit"),
        Action("quit", "ctrl+q", "quit", "Quit"),
    ),
    "Step mode: write": (
        _stepping("step", "space", "Advance one token, or pause"),
        _stepping("undo", "backspace", "Undo the last token, or all from the cursor on"),
        _stepping("resume", "r", "Resume the reply at full speed"),
        _stepping("play", "s", "Play in slow motion"),
        _stepping("slower", "less_than_sign", "Play slower"),
        _stepping("faster", "greater_than_sign", "Play faster"),
        _stepping("until_unsure", "u", "Run until the model is unsure"),
        _stepping("set_unsure", "U",
                  "Set the top probability under which the model counts as unsure"),
        _stepping("cooler", "minus", "Lower the temperature"),
        _stepping("warmer", "plus,equals_sign", "Raise the temperature"),
    ),
    "Step mode: choose a token": (
        _stepping("candidate_above", "up", "Highlight the candidate above"),
        _stepping("candidate_below", "down",
                  "Highlight the candidate below; past the last, open the whole vocabulary"),
        _stepping("pick", "enter",
                  "Pick the highlighted candidate. At an earlier token, this starts a branch"),
        _stepping("vocabulary", "slash", "Scroll or search the whole vocabulary"),
        _stepping("type_text", "t", "Type your own continuation"),
        _stepping("look_ahead", "l", "Preview where each top candidate leads"),
        _stepping("edit_here", "e", "Edit the message at the cursor"),
    ),
    "Step mode: move": (
        _stepping("back", "left", "Move to the token before"),
        _stepping("forward", "right", "Move to the token after"),
        _stepping("first_token", "home", "Move to the message's first token"),
        _stepping("last_token", "end", "Move to the message's end"),
        _stepping("earlier_message", "comma", "Move to the message before, and score it"),
        _stepping("later_message", "full_stop", "Move to the message after"),
        _stepping("next_surprise", "n", "Jump to the next surprising token"),
        _stepping("last_surprise", "N", "Jump to the surprising token before"),
        _stepping("previous_sibling", "left_square_bracket", "Show the previous branch"),
        _stepping("next_sibling", "right_square_bracket", "Show the next branch"),
    ),
    "Step mode: look": (
        _stepping("colouring", "v", "Colour tokens by probability, entropy or rank"),
        _stepping("inspect_here", "i,y",
                  "Why this token, and not the runner-up or the highlighted one?"),
        _stepping("samples_here", "m", "Draw many continuations from the cursor"),
        _stepping("context", "w", "Show exactly what the model reads, with every token scored"),
        _stepping("branches", "b", "Show the whole tree of branches"),
        _stepping("side_by_side", "d", "Set this branch beside the one before it"),
        _stepping("compare", "c", "Compare the next token's odds under two prompts"),
    ),
}
# fmt: on
ACTIONS = {action.name: action for actions in TASKS.values() for action in actions}
COMMANDS = {action.command.split()[0]: action for action in ACTIONS.values() if action.command}


def _split(keys: str) -> list[str]:
    """Only a lone letter has a case: `U` is not `u`, but `Ctrl+K` is `ctrl+k`."""
    names = filter(None, map(str.strip, keys.split(",")))
    return [name if len(name) == 1 else name.lower() for name in names]


class Keymap:
    """The keys in force. `keymap["regenerate"]` is what a hint should tell the reader to press."""

    def __init__(self, overrides: Mapping[str, str] | None = None) -> None:
        self.overrides = dict(overrides or {})
        self._keys: dict[str, list[str]] = {}
        for name, action in ACTIONS.items():
            # A key given to one action is lost to any other that it would clash with.
            rivals = (n for n in self.overrides if action.stepping or not ACTIONS[n].stepping)
            taken = {key for rival in rivals for key in _split(self.overrides[rival])}
            defaults = [key for key in _split(action.keys) if key not in taken]
            self._keys[name] = _split(self.overrides[name]) if name in self.overrides else defaults

    def keys(self, name: str) -> list[str]:
        return self._keys[name]

    def label(self, name: str) -> str:
        """Empty for an action that has no key."""
        key = next(iter(self._keys[name]), "")
        return key if not key or "+" in key or key == "enter" else format_key(key)

    def __getitem__(self, name: str) -> str:
        command = ACTIONS[name].command.partition(" ")[0]
        return self.label(name) or (f"/{command}" if command else f"“{name}” in the palette")
