"""The lines of one message in the transcript."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from textual.strip import Strip

from glasschat.engine.steps import Step
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.marks import marked_token
from glasschat.tui.drawing.message import frame
from glasschat.tui.drawing.message.parts import Appearance, Part
from glasschat.tui.drawing.message.reply import Reply
from glasschat.tui.drawing.message.token_rows import TokenRows
from glasschat.tui.drawing.message.typed import TypedMessage
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.wrapping import Row

FORK_SLACK = 2  # cells before the ‹ that count as a click on it


@dataclass(frozen=True)
class TokenTarget:
    index: int


@dataclass(frozen=True)
class BranchTarget:
    offset: int  # -1 or 1


@dataclass(frozen=True)
class FoldTarget:
    pass


type Target = TokenTarget | BranchTarget | FoldTarget


def _layout_of(appearance: Appearance) -> object:
    """What no row survives a change of."""
    return appearance.width, appearance.palette, appearance.raw


class MessageView:
    """Stacks a message's parts, and says what is at each row and under each click."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self._appearance = Appearance(0, Palette())
        self._key: object = None
        self._parts: list[Part] = []
        self._starts = [0]  # the first row of each part
        self._header_row = 0
        self._forget_rows()

    def _forget_rows(self) -> None:
        self._reply = Reply(self.node)
        self._typed = TypedMessage(self.node)
        self._tokens: TokenRows | None = None
        self._strips: dict[int, tuple[object, Strip]] = {}

    def update(self, appearance: Appearance, steps: Sequence[Step]) -> None:
        node = self.node
        key = (appearance, node.text, len(steps), steps[-1:], node.reason, frame.fork_label(node))
        if key == self._key:
            return
        self._key = key
        if _layout_of(appearance) != _layout_of(self._appearance):
            self._forget_rows()
        self._appearance = appearance
        above = frame.model_change(appearance)
        self._header_row = len(above)
        self._parts = [
            Part([*above, frame.header(node, appearance)]),
            *self._body(appearance, steps),
            Part([*frame.ending_note(node, appearance), []]),
        ]
        self._starts = list(accumulate((len(part.rows) for part in self._parts), initial=0))

    def _body(self, appearance: Appearance, steps: Sequence[Step]) -> list[Part]:
        if appearance.colouring is not None:
            self._tokens = self._tokens or TokenRows(appearance)
            self._tokens.update(appearance, steps)
            return [Part(self._tokens)]
        self._tokens = None
        if self.node.role == "assistant":
            return self._reply.parts(appearance, steps)
        return self._typed.parts(appearance)

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def margin(self) -> int:
        """The cells before the text, which a copy should leave out."""
        return self._appearance.margin

    def row_of(self, token: int) -> int:
        first = self._header_row + 1
        return first + self._tokens.flow.row_of(token) if self._tokens else first

    def _locate(self, row: int) -> tuple[Part, Row]:
        number = bisect_right(self._starts, row) - 1
        part = self._parts[number]
        return part, part.rows[row - self._starts[number]]

    def strip(self, row: int) -> Strip:
        """The same object for as long as the row looks the same."""
        _, segments = self._locate(row)
        is_header = row == self._header_row
        has_margin = self._header_row <= row < len(self) - 1
        key = (segments, is_header, has_margin, self._appearance.greyed)
        cached = self._strips.get(row)
        if cached and cached[0] == key:
            return cached[1]
        if has_margin:
            role = self.node.role
            segments = frame.with_margin(segments, role, self._appearance, is_header=is_header)
        strip = Strip(segments)
        self._strips[row] = key, strip
        return strip

    def _branch_at(self, column: int) -> BranchTarget | None:
        size = len(frame.fork_label(self.node))
        start = self._appearance.width - size
        if not size or column < start - FORK_SLACK:
            return None
        return BranchTarget(-1 if column < start + size // 2 else 1)

    def target_at(self, column: int, row: int) -> Target | None:
        if not self._header_row <= row < len(self):
            return None
        if row == self._header_row:
            return self._branch_at(column)
        part, segments = self._locate(row)
        if part.folds:
            return FoldTarget()
        column -= self.margin
        if column < 0:
            return None
        if self._tokens:
            token = self._tokens.flow.token_at(column, row - self._header_row - 1)
        else:
            token = marked_token(segments, column)
        return None if token is None else TokenTarget(token)
