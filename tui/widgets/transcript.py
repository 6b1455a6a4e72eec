"""The conversation. Only its newest messages are laid out, until the reader scrolls up."""

from bisect import bisect_right
from itertools import accumulate
from typing import Any

from rich.style import Style
from rich.text import Text
from textual.selection import Selection
from textual.strip import Strip

from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.charts import wrapped
from glasschat.tui.session.chat import Chat
from glasschat.tui.session.stepper import Stepper
from glasschat.tui.widgets.lines import LineView, to_strip
from glasschat.tui.widgets.message_view import Appearance, MessageView

PAGE = 12  # messages
WELCOME = """\
Type a message and press enter. The panel shows how likely the model found each token.

ctrl+t pauses a reply, so that you can step through it, pick other tokens and look back.

f3 looks inside the model, and f1 lists every key."""


class Transcript(LineView):
    ALLOW_SELECT = True

    def __init__(self, chat: Chat, stepper: Stepper, **options: Any) -> None:
        super().__init__(**options)
        self._chat, self._stepper = chat, stepper
        self.as_tokens = False
        self.colouring = 0
        self.thoughts = False
        self._window = PAGE
        self._hidden = 0
        self._following = True
        self._system = Node("system")
        self._views: list[MessageView] = []
        self._starts = [0]
        self._top: list[Strip] = []
        self._cursor: object = None

    def follow(self) -> None:
        self._following, self._window = True, PAGE

    def redraw(self) -> None:
        if not self.size.width:
            return
        chat, stepper, conversation = self._chat, self._stepper, self._chat.conversation
        path = conversation.path()
        cursor = (stepper.node, stepper.index) if stepper.active and stepper.node in path else None
        if cursor:
            self._window = max(self._window, len(path) - path.index(cursor[0]))
        self._hidden = max(0, len(path) - self._window)
        dropped = next((node.dropped for node in reversed(path) if node.ids), 0)
        if self._system.text != conversation.system:
            self._system = Node("system", conversation.system)
        shown = list(enumerate(path))[self._hidden :]
        if conversation.system and not conversation.raw and not self._hidden:
            shown.insert(0, (len(path), self._system))
        known, self._views = {view.node: view for view in self._views}, []
        for number, node in shown:
            here = cursor is not None and node is cursor[0]
            tokens = here or (self.as_tokens and stepper.in_memory(node))
            steps = stepper.steps_of(node) if tokens or stepper.in_memory(node) else []
            look = Appearance(
                self.columns,
                self.palette,
                conversation.raw,
                dropped * (number == 0) if conversation.raw else int(number < dropped),
                self.thoughts,
                self.colouring if tokens and (steps or not node.text) else None,
                cursor[1] if cursor and here else None,
                live=node is chat.writing,
                last=number == len(path) - 1,
                model=stepper.other_model(node) if steps else "",
                active_fork=number == len(path) - 1,
            )
            self._views.append(view := known.get(node) or MessageView(node))
            view.update(look, steps)
        top = (
            f"↑ {self._hidden:,} earlier messages\n"
            if self._hidden
            else ""
            if path
            else f"\n{WELCOME}\n"
        )
        self._top = (
            [to_strip(line) for line in wrapped(top, min(self.columns, 60), self.palette.muted)]
            if top
            else []
        )
        self._starts = list(accumulate(map(len, self._views), initial=len(self._top)))
        self.set_height(self._starts[-1])
        if cursor and cursor != self._cursor:
            number = next(n for n, view in enumerate(self._views) if view.node is cursor[0])
            row = self._starts[number] + self._views[number].row_of(cursor[1])
            self._following = row >= self._starts[-1] - self.size.height
            if not self._following:
                self.reveal(row)
        self._cursor = cursor
        if self._following:
            self.scroll_end(animate=False, immediate=True, force=True)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = new_value >= self.max_scroll_y
        if new_value == 0 and old_value > 0 and self._hidden and not self._following:
            self.call_later(self.show_earlier)

    def show_earlier(self) -> None:
        if self._hidden:
            below = self.virtual_size.height - self.scroll_y
            self._window += PAGE
            self.redraw()
            self.scroll_to(
                y=self.virtual_size.height - below, animate=False, immediate=True, force=True
            )

    def locate(self, row: int) -> tuple[MessageView, int] | None:
        number = bisect_right(self._starts, row) - 1
        return (
            (self._views[number], row - self._starts[number])
            if 0 <= number < len(self._views)
            else None
        )

    def _plain_strip(self, row: int) -> Strip:
        if found := self.locate(row):
            return found[0].strip(found[1])
        return self._top[row] if row < len(self._top) else Strip([])

    def strip(self, row: int) -> Strip:
        strip = self._plain_strip(row)
        if self.text_selection and (span := self.text_selection.get_span(row)):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in strip))
            line.stylize(Style(reverse=True), span[0], None if span[1] < 0 else span[1])
            return to_strip(line)
        return strip

    def render_line(self, y: int) -> Strip:
        return super().render_line(y).apply_offsets(0, y + self.scroll_offset.y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        rows = (self._plain_strip(row).text.rstrip() for row in range(self._starts[-1]))
        return selection.extract("\n".join(rows) + "\n"), "\n"
