"""The lines of one message in the transcript."""

from bisect import bisect_right
from typing import NamedTuple

from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from glasschat.engine.steps import Step
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.charts import spread, wrapped
from glasschat.tui.drawing.markdown import MarkdownStream, split_thought
from glasschat.tui.drawing.palette import BOLD, CURSOR, Palette
from glasschat.tui.drawing.text import ROLE_NAMES, plural, safe
from glasschat.tui.drawing.tokens import COLOURINGS, TokenFlow, step_label
from glasschat.tui.widgets.lines import to_strip

LONGEST_SHOWN = 4000  # characters of a typed message; an attached file would bury the chat
ENDINGS = {
    None: "stopped · ctrl+g continues",
    "length": "reached the token limit · ctrl+g continues",
    "window": "the context window is full, with no older turn to drop · ctrl+n starts afresh",
}


class Look(NamedTuple):
    """All that decides how a message is drawn, beside its own text."""

    width: int
    palette: Palette
    raw: bool = False
    dropped: int = 0  # 1 if it is out of the model's view; in raw mode, how many tokens are
    thoughts: bool = False
    colouring: int | None = None  # None: as text, not tokens
    cursor: int | None = None
    live: bool = False
    last: bool = False


class MessageView:
    def __init__(self, node: Node) -> None:
        self.node = node
        self._look = Look(0, Palette())
        self._key: object = None
        self._steps: list[Step] = []
        self._flow: TokenFlow | None = None
        self._markdown: MarkdownStream | None = None
        self._streamed = ""
        self._settled: list[Strip] = []
        self._head: list[Strip] = []
        self._body: list[Strip] = []
        self._foot: list[Strip] = []

    def update(self, look: Look, steps: list[Step]) -> None:
        node = self.node
        key = (
            look,
            len(node.text),
            len(steps),
            node.reason,
            node.siblings.index(node),
            len(node.siblings),
        )
        if key == self._key:
            return
        if look[:2] != self._look[:2]:
            self._flow = self._markdown = None
        self._key, self._look, self._steps = key, look, steps
        self._head = [to_strip(self._header())]
        if look.colouring is None:
            self._flow = None
            self._body = (
                self._reply() if node.role == "assistant" and not look.raw else self._plain()
            )
        else:
            self._flow = self._flow or TokenFlow(look.width - 1)
            self._flow.extend(map(step_label, steps[len(self._flow.labels) :]))
        ended = look.last and not look.live and look.cursor is None and node.sampling
        note = ENDINGS.get(node.reason) if ended else None
        self._foot = [
            *map(to_strip, wrapped(note, look.width, look.palette.muted) if note else ()),
            Strip([]),
        ]

    def _header(self) -> Text:
        node, look, palette = self.node, self._look, self._look.palette
        name = (
            {"user": "Text", "assistant": "Continuation"}.get(node.role, "")
            if look.raw
            else ROLE_NAMES[node.role]
        )
        left = Text.assemble((name, palette.heading if node.role == "assistant" else BOLD))
        if look.dropped:
            gone = f"the oldest {look.dropped:,} tokens are " * look.raw
            left.append(f" · {gone}out of the model's view", palette.muted)
        place = (
            f"‹ {node.siblings.index(node) + 1}/{len(node.siblings)} ›"
            if len(node.siblings) > 1
            else ""
        )
        return spread(left, Text.assemble((place, palette.muted)), look.width)

    def _plain(self) -> list[Strip]:
        text, look = self.node.text, self._look
        skipped = max(0, len(text) - LONGEST_SHOWN)
        start, end = (
            (text[: LONGEST_SHOWN // 2], text[-LONGEST_SHOWN // 2 :]) if skipped else (text, "")
        )
        lines = wrapped(
            safe(start), look.width, look.palette.muted if self.node.role == "system" else ""
        )
        if skipped:
            lines += [
                Text.assemble((f"… {skipped:,} more characters …", look.palette.muted)),
                *wrapped(safe(end), look.width),
            ]
        return [to_strip(line) for line in lines]

    def _reply(self) -> list[Strip]:
        look, (thought, answer) = self._look, split_thought(self.node.text)
        if thought is not None:
            arrow, verb = ("▾", "folds") if look.thoughts else ("▸", "unfolds")
            title = f"{arrow} Thinking, {plural(len(thought.split()), 'word')} · f6 {verb}"
            shown = f"{title}\n{safe(thought)}\n" if look.thoughts else title
            self._head += map(to_strip, wrapped(shown, look.width, look.palette.muted))
        if self._markdown is None or not answer.startswith(self._streamed):
            self._markdown, self._streamed, self._settled = (
                MarkdownStream(look.width, look.palette),
                "",
                [],
            )
        tail = [Strip(line) for line in self._markdown.append(answer[len(self._streamed) :])]
        self._streamed = answer
        self._settled += map(Strip, self._markdown.settled[len(self._settled) :])
        if look.live:
            last = tail.pop() if tail else Strip([])
            used = len(last.text) - len(last.text.rstrip())
            tail.append(
                Strip.join(
                    [
                        last.crop(0, last.cell_length - used),
                        to_strip(Text("▌", look.palette.accent)),
                    ]
                )
            )
        return self._settled + tail

    @property
    def _body_height(self) -> int:
        return len(self._flow) if self._flow else len(self._body)

    def __len__(self) -> int:
        return len(self._head) + self._body_height + len(self._foot)

    def row_of(self, token: int) -> int:
        return len(self._head) + (self._flow.row_of(token) if self._flow else 0)

    def token_at(self, column: int, row: int) -> int | None:
        return self._flow.token_at(column, row - len(self._head)) if self._flow else None

    def _token_style(self, token: int) -> Style:
        look = self._look
        if token == look.cursor:
            return CURSOR
        return look.palette.surprise[COLOURINGS[look.colouring or 0].level(self._steps[token])]

    def strip(self, row: int) -> Strip:
        starts = (len(self._head), len(self._head) + self._body_height)
        part = bisect_right(starts, row)
        if part != 1:
            return self._foot[row - starts[1]] if part else self._head[row]
        row, look = row - starts[0], self._look
        if self._flow:
            line = self._flow.line(row, self._token_style)
            if row == len(self._flow) - 1 and (look.live or look.cursor == len(self._steps)):
                line.append("▌", look.palette.accent)
            return to_strip(line)
        return (
            self._body[row].apply_style(look.palette.muted)
            if look.dropped and not look.raw
            else self._body[row]
        )
