"""The footer: the keys that apply now. Textual's own mounts widgets at every change."""

from collections.abc import Callable

from glasschat.tui.drawing.key_hints import KeyHint, short_key
from glasschat.tui.session.state import Mode, State
from glasschat.tui.widgets.hint_bar import HintBar
from glasschat.tui.widgets.messages import Perform

# Each is an action of the keymap, or a key that has none; the most needed comes first.
type Hints = dict[str, str]
ALWAYS = {"show_help": "help", "quit": "quit"}
PALETTE = {"palette": "commands"}
NARROWEST_FOR_ALL = 100  # columns; with fewer, step mode's own keys need the palette's room
COMPLETING = {"enter": "run", "tab": "complete", "↑↓": "choose", "esc": "close"}
FIXED_KEYS = ("enter", "tab", "↑↓", "esc", "^j")


def step_hints(state: State) -> Hints:
    if state.mode is Mode.PLAYING:
        return {"step": "pause", "slower": "slower", "faster": "faster", "resume": "run"}
    if state.writing:
        return {"step": "pause", "stop": "pause"}
    moving = {"step": "step", "undo": "undo"} if state.at_next else {"forward": "next"}
    running = {"resume": "run"} if state.can_grow(state.conversation.leaf) else {}
    return {
        **moving,
        "back": "back",
        "pick": "pick",
        **running,
        "stop": "leave",
        "inspect_here": "why",
        "unsure_word": "unsure",
        "look_ahead": "look ahead",
        "type_text": "type",
        "samples_here": "samples",
        "branches": "tree",
    }


def typing_hints(state: State) -> Hints:
    composition = state.composition
    conversation = state.conversation
    leaf = conversation.leaf
    if composition.replaces:
        return {"enter": "send as a branch", "^j": "newline", "edit": "earlier", "stop": "give up"}
    if state.writing:
        return {"stop": "stop", "step_mode": "pause and step", "enter": "queue"}
    if state.engine.loading:
        return {"enter": "send", "^j": "newline", "stop": "cancel"}
    if state.engine.info is None:
        return {"regenerate": "try again", "models": "model"}
    if conversation.raw:
        return {
            "continue_reply": "continue",
            "step_mode": "step",
            "save_file": "save",
            "tab": "text or box",
            "inspector": "why",
            "regenerate": "retry",
        }
    if composition.draft != ("", ()):
        return {"enter": "send", "^j": "newline", "step_mode": "step", "attach": "attach"}
    if leaf.parent is None:
        return {"enter": "send", "models": "model", "history": "history", "attach": "attach"}
    stopped = {"continue_reply": "continue"} if state.can_grow(leaf) and leaf.sampling else {}
    return {
        **stopped,
        **({"beside_unedited": "beside unedited"} if leaf.edits else {}),
        "unsure_word": "unsure",
        "step_mode": "step",
        "regenerate": "retry",
        "edit": "edit",
        "inspector": "why",
        "new_chat": "new",
        "panel": "panel",
    }


class KeyBar(HintBar):
    def __init__(self, state: State, hints: Callable[[], Hints]) -> None:
        super().__init__()
        self._state = state
        self._hints = hints
        self._shown: Hints = {}

    def _key(self, action: str) -> str:
        return action if action in FIXED_KEYS else short_key(self._state.keymap.label(action))

    def _with_keys(self, hints: Hints) -> list[KeyHint]:
        return [KeyHint(self._key(action), meaning, action) for action, meaning in hints.items()]

    def follow_hints(self) -> None:
        if self._hints() != self._shown:
            self.redraw()

    def hints(self) -> tuple[list[KeyHint], list[KeyHint]]:
        self._shown = self._hints()
        is_crowded = self._state.stepping and self.outer_size.width < NARROWEST_FOR_ALL
        always = ALWAYS if is_crowded else PALETTE | ALWAYS
        return self._with_keys(self._shown), self._with_keys(always)

    def choose(self, target: str) -> None:
        if target in FIXED_KEYS:
            named = {"esc": "escape", "^j": "ctrl+j", "↑↓": "down"}
            self.app.simulate_key(named.get(target, target))
        else:
            self.post_message(Perform(target))
