"""A reply as text: its thought, its answer with the unsure words marked, and its tool calls."""

from collections.abc import Sequence

from rich.segment import Segment

from glasschat.engine.steps import Step
from glasschat.engine.text.thought_split import thought_and_answer
from glasschat.engine.text.thoughts import CLOSING
from glasschat.tui.conversations.tree import Node
from glasschat.tui.conversations.unsure import unsure_words
from glasschat.tui.drawing.markdown import MarkdownStream
from glasschat.tui.drawing.message.parts import Appearance, Part, fold_line
from glasschat.tui.drawing.plain import PlainStream
from glasschat.tui.drawing.tokens import WRITING_MARK
from glasschat.tui.drawing.wrapping import Row, plain_rows
from glasschat.tui.markup.marks import Mark, Marks, marks_within
from glasschat.tui.text import call_label, plural

TAG_CONTEXT = 40  # characters after a closing tag, by which it is plain whether it ends a thought


def _with_cursor(row: Row, appearance: Appearance) -> list[Row]:
    """The cursor takes the place of padding, and never that of text."""
    cursor = Segment(WRITING_MARK, appearance.palette.accent)
    text = "".join(segment.text for segment in row)
    padding = len(text) - len(text.rstrip(" "))
    used = Segment.get_line_length(row) - padding
    if used >= appearance.width - appearance.margin:
        return [row, [cursor]]
    return [[*Segment.adjust_line_length(row, used), cursor]]


class GrowingText:
    """The rows of a text, which is drawn afresh only if its start or its marks have changed."""

    def __init__(self, *, muted: bool = False) -> None:
        self._muted = muted
        self._stream: MarkdownStream | PlainStream | None = None
        self._text = ""
        self._marks: Marks = ()
        self._tail: list[Row] = []
        self._rows: list[Row] = []

    def rows(
        self, text: str, appearance: Appearance, marks: Marks = (), *, cursor: bool = False
    ) -> list[Row]:
        """Always the same list, of which only the end is rewritten."""
        if self._stream is None or marks != self._marks or not text.startswith(self._text):
            if appearance.raw:
                self._stream = PlainStream(appearance.text_width)
            else:
                self._stream = MarkdownStream(appearance.text_width, appearance.palette, marks)
            self._marks = marks
            self._text = ""
            self._tail = []
        settled = self._stream.settled
        kept = max(0, len(settled) - 1)  # the last one may have had the cursor
        if added := text[len(self._text) :]:
            self._tail = self._stream.append(added)
            self._text = text
        end = settled[kept:] + self._tail
        if self._muted:
            end = [list(Segment.apply_style(row, appearance.palette.muted)) for row in end]
        if cursor:
            end += _with_cursor(end.pop() if end else [], appearance)
        self._rows[kept:] = end
        return self._rows


def _unsure_marks(steps: Sequence[Step], answer: str) -> Marks:
    marks = sorted(Mark(word.start, word.stop, word.index) for word in unsure_words(steps))
    text = "".join([step.text for step in steps])
    if not marks or not text.endswith(answer):  # scored afterwards, in other words than these
        return ()
    return marks_within(marks, len(text) - len(answer), len(text))


class Reply:
    """Keeps what it has read and drawn, so that a new token costs no more in a long reply."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._text = ""
        self._thought: str | None = None
        self._thought_words = 0
        self._answer = ""
        self._thought_rows = GrowingText(muted=True)
        self._answer_rows = GrowingText()
        self._marks: Marks = ()
        self._marks_key: object = None

    def _read(self, *, live: bool) -> None:
        text = self._node.text
        known = len(self._text)
        only_answer_grew = (
            live
            and len(self._answer) > TAG_CONTEXT
            and text.startswith(self._text)
            and CLOSING not in text[known - TAG_CONTEXT :]
        )
        self._text = text
        if only_answer_grew:
            self._answer += text[known:]
            return
        thought, self._answer = thought_and_answer(text, self._node.reasoning)
        self._count_words(thought or "")
        self._thought = thought

    def _count_words(self, thought: str) -> None:
        if self._thought and thought.startswith(self._thought):
            # From the last character that was counted, whose word may go on.
            self._thought_words += len(thought[len(self._thought) - 1 :].split()) - 1
        else:
            self._thought_words = len(thought.split())

    def _thought_parts(self, appearance: Appearance) -> list[Part]:
        if self._thought is None:
            return []
        title = fold_line(f"Thinking, {plural(self._thought_words, 'word')}", appearance)
        if not appearance.unfolded:
            return [title]
        return [title, Part(self._thought_rows.rows(self._thought, appearance)), Part([[]])]

    def _current_marks(self, steps: Sequence[Step]) -> Marks:
        key = (self._text, len(steps), steps[-1:])
        if key != self._marks_key:
            self._marks_key = key
            self._marks = _unsure_marks(steps, self._answer)
        return self._marks

    def parts(self, appearance: Appearance, steps: Sequence[Step]) -> list[Part]:
        live = appearance.live
        if appearance.raw:
            return [Part(self._answer_rows.rows(self._node.text, appearance, cursor=live))]
        self._read(live=live)
        # A reply that is continued keeps its marks until it ends, or all of it would be redrawn.
        marks = self._marks if live else self._current_marks(steps)
        answer = self._answer_rows.rows(self._answer, appearance, marks, cursor=live)
        calls = (
            Part(plain_rows(call_label(call), appearance.text_width, appearance.palette.accent))
            for call in self._node.tool_calls
        )
        return [*self._thought_parts(appearance), Part(answer), *calls]
