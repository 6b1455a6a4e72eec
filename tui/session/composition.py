"""All that has been written and not yet sent."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from glasschat.tui.conversations.attachments import Attachment, Draft
from glasschat.tui.conversations.tree import Node
from glasschat.tui.slash import escape, unescape

LONGEST_INLINE = 20_000  # characters; laying out more in the box would stall the screen


class Outgoing(NamedTuple):
    draft: Draft
    paused: bool = False  # its reply stops before the first token
    replaces: Node | None = None

    @property
    def as_sent(self) -> Draft:
        """An edit has no commands in it, and so no slash that escapes one."""
        return self.draft if self.replaces else self.draft._replace(text=unescape(self.draft.text))


def _joined(drafts: Iterable[Draft]) -> Draft:
    return reduce(Draft.then, drafts, Draft())


def _for_the_box(draft: Draft) -> Draft:
    if len(draft.text) <= LONGEST_INLINE:
        return draft
    return Draft("", (*draft.attachments, Attachment("long text", draft.text)))


class Composition:
    """The draft in the box, what an edit or a recall has put aside, and the queue."""

    def __init__(self, draft: Draft) -> None:
        self.draft = _for_the_box(draft)
        self.replaces: Node | None = None  # the message being edited
        self.queued: list[Outgoing] = []
        self._before_editing = Draft()
        # While ↑ is in use: an empty text and then the sent ones, newest first; and each of
        # these as it has been typed over.
        self._sent: list[str] = []
        self._retyped: list[str] = []
        self._recall_depth = 0

    @property
    def recalling(self) -> bool:
        return self._recall_depth > 0

    def _put_aside(self) -> list[Draft]:
        texts = enumerate(zip(self._retyped, self._sent, strict=True))
        typed = [
            text for depth, (text, sent) in texts if text != sent and depth != self._recall_depth
        ]
        return [*map(Draft, typed), self._before_editing]

    def _own_part(self) -> Draft:
        """The draft, less what only repeats a stored message."""
        if self.replaces and self.draft.message == self.replaces.text:
            return Draft()
        if self.recalling and self.draft.text == self._sent[self._recall_depth]:
            return self.draft._replace(text="")
        return self.draft

    @property
    def unsent(self) -> Draft:
        """What must outlast the app."""
        queued = [outgoing.draft for outgoing in self.queued]
        return _joined([*queued, self._own_part(), *self._put_aside()])

    def show(self, draft: Draft) -> None:
        self.draft = _for_the_box(draft)

    def _end_recall(self) -> None:
        self._sent = []
        self._retyped = []
        self._recall_depth = 0

    def finish(self) -> None:
        """After sending, or giving up an edit: what was put aside comes back."""
        self.show(_joined(self._put_aside()))
        self.replaces = None
        self._before_editing = Draft()
        self._end_recall()

    def edit(self, node: Node) -> None:
        self._before_editing = _joined([self._own_part(), *self._put_aside()])
        self._end_recall()
        self.replaces = node
        self.show(Draft.from_message(node.text, node.attached))

    def begin_recall(self, sent: Sequence[str]) -> None:
        """`sent` is oldest first."""
        if not self._sent:
            self._sent = ["", *reversed(sent if self.replaces else list(map(escape, sent)))]
            self._retyped = list(self._sent)

    def recall(self, offset: int) -> None:
        depth = self._recall_depth + offset
        if 0 <= depth < len(self._sent):
            self._retyped[self._recall_depth] = self.draft.text
            self._recall_depth = depth
            self.draft = self.draft._replace(text=self._retyped[depth])
        if not self.recalling and self._retyped[1:] == self._sent[1:]:
            self._end_recall()  # so that the next ↑ asks the store again

    def give_back(self, draft: Draft) -> None:
        """Never into an edit, which may yet be given up."""
        if self.replaces:
            self._before_editing = draft.then(self._before_editing)
        else:
            self.show(draft.then(self.draft))

    def take_back(self, outgoing: Outgoing) -> None:
        """One that could not be sent. An edit is an edit again."""
        if outgoing.replaces and not self.replaces:
            self.edit(outgoing.replaces)
            self.show(outgoing.draft)
        else:
            self.give_back(outgoing.draft)

    def unqueue(self) -> None:
        while self.queued:
            self.take_back(self.queued.pop())
