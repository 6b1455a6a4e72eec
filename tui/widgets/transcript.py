"""The conversation. Only its newest messages are laid out, until the reader scrolls up."""

from bisect import bisect_right
from functools import partial
from itertools import accumulate, pairwise

from rich.style import Style
from rich.text import Text
from textual.selection import Selection
from textual.strip import Strip

from glasschat.engine.options import EDITED
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.message.parts import Appearance
from glasschat.tui.session.session import Session
from glasschat.tui.session.state import END, Spotlight
from glasschat.tui.text import one_line
from glasschat.tui.widgets.lines import BLANK, LineView, Pointed, to_strip
from glasschat.tui.widgets.message_view import BranchTarget, FoldTarget, MessageView, TokenTarget
from glasschat.tui.widgets.messages import Perform, Submit

PAGE = 12  # messages


def _new_name(before: str, after: str) -> str:
    """Where only the edits differ, they are all that is named."""
    model, _, edits = after.partition(EDITED)
    if model != before.partition(EDITED)[0]:
        return after
    return f"edited: {edits}" if edits else "unedited"


def _model_changes(path: list[Node]) -> dict[Node, str]:
    """The replies whose model is not that of the reply before."""
    replies = [node for node in path if node.model]
    pairs = pairwise(replies)
    return {
        reply: _new_name(before.model, reply.model)
        for before, reply in pairs
        if reply.model != before.model
    }


class Transcript(LineView):
    ALLOW_SELECT = True

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._state = session.state
        self._window = PAGE
        self._hidden = 0
        self._following = True
        self._system = Node("system")
        self._views: list[MessageView] = []
        self._starts = [0]
        self._top: list[Strip] = []
        self._bottom: list[Strip] = []
        self._selection: Selection | None = None
        # What was last brought into view.
        self._cursor: tuple[Node, int] | None = None
        self._spotlight: Spotlight | None = None
        self._conversation = session.state.conversation
        self._newest: Node | None = None

    def _follow(self) -> None:
        self._following = True
        self._window = PAGE

    def _shown_messages(self, path: list[Node], wanted: Node | None) -> list[tuple[int, Node]]:
        conversation = self._state.conversation
        if wanted in path:
            self._window = max(self._window, len(path) - path.index(wanted))
        self._hidden = max(0, len(path) - self._window)
        shown = list(enumerate(path[self._hidden :], self._hidden))
        if self._system.text != conversation.system:
            self._system = Node("system", conversation.system)
        if conversation.system and not conversation.raw and not self._hidden:
            shown.insert(0, (len(path), self._system))
        return shown

    def _lay_out(self, path: list[Node], wanted: Node | None) -> None:
        state = self._state
        raw = state.conversation.raw
        dropped = next((node.dropped for node in reversed(path) if node.ids), 0)
        new_models = _model_changes(path)
        active_fork = state.active_fork
        known = {view.node: view for view in self._views}
        self._views = []
        for number, node in self._shown_messages(path, wanted):
            here = state.stepping and node is state.node
            steps = state.steps_of(node) if here else state.held_steps_of(node)
            as_tokens = (here and not node.text) or (steps and (here or state.display.as_tokens))
            raw_dropped = dropped if number == 0 else 0
            appearance = Appearance(
                self.columns,
                self.palette,
                keymap=state.keymap,
                raw=raw,
                dropped=raw_dropped if raw else int(number < dropped),
                unfolded=state.display.unfolded,
                colouring=state.display.colouring if as_tokens else None,
                cursor=state.index if here else None,
                live=node is state.writing,
                last=number == len(path) - 1,
                model=state.other_model(node) if as_tokens else "",
                new_model=new_models.get(node, ""),
                active_fork=node is active_fork,
            )
            view = known.get(node) or MessageView(node)
            view.update(appearance, steps)
            self._views.append(view)
        self._top = self._remark(f"↑ {self._hidden:,} earlier messages") if self._hidden else []
        self._starts = list(accumulate(map(len, self._views), initial=len(self._top)))
        self._bottom = []
        last_model = next((node.model for node in reversed(path) if node.model), "")
        if (info := state.engine.info) and last_model not in ("", info.label):
            self._bottom = self._remark(
                f"── The model is now {one_line(_new_name(last_model, info.label))}"
            )

    def _remark(self, text: str) -> list[Strip]:
        return [to_strip(Text.assemble((text, self.palette.muted))), BLANK]

    def redraw(self) -> None:
        if not self.size.width:
            return
        state = self._state
        path = state.conversation.path()
        cursor = (state.node, state.index) if state.stepping else None
        spotlight = state.spotlight if state.spotlight is not self._spotlight else None
        newest = state.writing or self._newest
        is_another = state.conversation is not self._conversation
        if is_another or newest is not self._newest or (self._cursor and not cursor):
            self._follow()
        self._conversation = state.conversation
        if cursor:
            self._lay_out(path, cursor[0])
        else:
            self._lay_out(path, spotlight.node if spotlight else None)
        height = self._starts[-1] + len(self._bottom)
        row = None
        if cursor and cursor != self._cursor:
            row = self._row_of_token(*cursor)
        elif spotlight:
            row = self._row_of_word(spotlight.node, spotlight.word)
        self._cursor = cursor
        self._spotlight = state.spotlight
        self._newest = newest
        if row is not None:
            self._following = row >= height - self.size.height
        # It would be drawn again with every line, to no use.
        self.set_class(self._following and state.writing is not None, "-no-scrollbar")
        self.set_height(height, at_end=self._following)
        if row is not None and not self._following:
            self.reveal(row)

    def _view_of(self, node: Node) -> tuple[MessageView, int] | None:
        """And its first row."""
        pairs = zip(self._views, self._starts, strict=False)
        return next(((view, start) for view, start in pairs if view.node is node), None)

    def _row_of_token(self, node: Node, token: int) -> int | None:
        found = self._view_of(node)
        return found[1] + found[0].row_of(token) if found else None

    def _row_of_word(self, node: Node, word: str) -> int | None:
        if (found := self._view_of(node)) is None:
            return None
        view, start = found
        rows = range(len(view))
        return start + next((n for n in rows if word.lower() in view.strip(n).text.lower()), 0)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = new_value >= self.max_scroll_y
        if new_value == 0 and old_value > 0 and self._hidden and not self._following:
            self.call_later(self._show_earlier)

    def scroll_by_page(self, direction: int) -> None:
        if direction > 0:
            self.scroll_page_down(animate=False)
        elif self.scroll_y:
            self.scroll_page_up(animate=False)
        else:
            self._show_earlier()

    def _show_earlier(self) -> None:
        if self._hidden:
            below = self.virtual_size.height - self.scroll_y
            self._window += PAGE
            self.redraw()
            top = self.virtual_size.height - below
            self.scroll_to(y=top, animate=False, immediate=True, force=True)

    def _locate(self, row: int) -> tuple[MessageView, int] | None:
        number = bisect_right(self._starts, row) - 1
        if 0 <= number < len(self._views):
            return self._views[number], row - self._starts[number]
        return None

    def on_pointed(self, event: Pointed) -> None:
        navigator = self._session.navigator
        if (found := self._locate(event.row)) is None or found[0].node.parent is None:
            return
        view, row = found
        target = view.target_at(event.column, row)
        if isinstance(target, TokenTarget):
            self.post_message(Submit(partial(navigator.go_to, view.node, target.index)))
        elif isinstance(target, BranchTarget):
            self.post_message(Submit(partial(navigator.flip, target.offset, view.node)))
        elif isinstance(target, FoldTarget):
            self.post_message(Perform("thoughts"))
        elif self._state.stepping:
            self.post_message(Submit(partial(navigator.go_to, view.node, END)))

    def _plain_strip(self, row: int) -> Strip:
        if found := self._locate(row):
            return found[0].strip(found[1])
        if row < len(self._top):
            return self._top[row]
        row -= self._starts[-1]
        return self._bottom[row] if row < len(self._bottom) else BLANK

    def strip(self, row: int) -> Strip:
        strip = self._plain_strip(row)
        if self._selection and (span := self._selection.get_span(row)):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in strip))
            line.stylize(Style(reverse=True), span[0], None if span[1] < 0 else span[1])
            return to_strip(line)
        return strip

    def selection_updated(self, selection: Selection | None) -> None:
        self._selection = selection
        self.refresh()

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        """Without the margin."""
        lines = []
        for row in range(self._starts[-1]):
            if (span := selection.get_span(row)) and (found := self._locate(row)):
                start = max(span[0], found[0].margin)
                stop = None if span[1] < 0 else span[1]
                lines.append(self._plain_strip(row).text[start:stop].rstrip())
        return "\n".join(lines), "\n"
