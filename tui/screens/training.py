"""The live screen of `glasschat train`. It is an app of its own, with no chat behind it."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType

from glasschat.engine.training.reports import Update
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.key_hints import KeyHint, hint_line, short_key
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.training import RunView, screen_lines
from glasschat.tui.keymap import ACTIONS, Keymap
from glasschat.tui.settings import Settings
from glasschat.tui.themes import THEMES
from glasschat.tui.widgets.bindings import binding, textual_keymap
from glasschat.tui.widgets.lines import Drawing

FRAME_SECONDS = 1.0  # time spent drawing is taken from training
SMALLEST = (60, 16)  # columns and rows; a smaller window shows a part of the picture


class TrainingApp(App[None], inherit_bindings=False):
    CSS = "Drawing { padding: 0 0 0 1; }"
    TITLE = "glasschat train"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "perform('interrupt')", priority=True),
        binding(ACTIONS["quit"]),
    ]

    def __init__(self, view: RunView, interrupted: Event, settings: Settings) -> None:
        super().__init__()
        self.updates: SimpleQueue[Update | None] = SimpleQueue()  # None comes last
        self._view = view
        self._interrupted = interrupted
        self._keys = Keymap(settings.keys)
        self._first_step = view.step
        self._started = time.monotonic()
        self._seconds_a_step = 0.0
        self._drawing = Drawing(self._draw)
        for theme in THEMES:
            self.register_theme(theme)
        self.theme = settings.theme

    def compose(self) -> ComposeResult:
        yield self._drawing

    def on_mount(self) -> None:
        self.set_keymap(textual_keymap(self._keys))
        self.set_interval(FRAME_SECONDS, self.catch_up)

    def action_perform(self, name: str) -> None:
        """Both keys stop the run, and the screen goes once that is saved."""
        self._interrupted.set()
        self._drawing.redraw()

    def catch_up(self) -> None:
        if self.updates.empty():
            return
        while not self.updates.empty():
            if (update := self.updates.get()) is None:
                self.exit()
                return
            self._view.add(update)
        steps = self._view.step - self._first_step
        self._seconds_a_step = (time.monotonic() - self._started) / steps
        self._drawing.redraw()

    def _status(self) -> str:
        if self._interrupted.is_set():
            return "Finishing this step, and saving…"
        if not self._seconds_a_step:
            return "Taking the first step…"
        left = self._seconds_a_step * (self._view.steps - self._view.step)
        minutes, seconds = divmod(round(left), 60)
        remaining = f"{minutes:,} min" if minutes > 1 else f"{60 * minutes + seconds} s"
        return f"{self._seconds_a_step:.2f} s a step, about {remaining} left"

    def _draw(self, width: int, palette: Palette) -> list[Text]:
        rows = max(self._drawing.size.height, SMALLEST[1]) - 1
        canvas = Canvas(max(width, SMALLEST[0]), rows, palette)
        lines = screen_lines(self._view, self._status(), canvas)
        hint = KeyHint(short_key("ctrl+c"), "save and stop; the same command resumes", "")
        keys, _ = hint_line([hint], [], width, palette)
        return [*lines, *[Text()] * (rows - len(lines)), keys]


def watch(updates: Iterator[Update], view: RunView, interrupted: Event, settings: Settings) -> None:
    """Trains in another thread, since the screen needs the main one. Its errors are raised here."""
    app = TrainingApp(view, interrupted, settings)

    def train() -> None:
        try:
            for update in updates:
                app.updates.put(update)
        finally:
            app.updates.put(None)

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train)
        try:
            app.run(mouse=False)
        finally:
            interrupted.set()  # if the screen has failed, nothing must train on unseen
        training.result()
