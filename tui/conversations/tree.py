"""A conversation is a tree of messages. Editing, regenerating and picking a token add branches."""

import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import FINISHED, Message, Prompt, Reason, Step, ToolCall
from glasschat.tui.conversations.attachments import AttachedPart, Draft
from glasschat.weights.common.errors import GlasschatError

TITLE_LENGTH = 60
# What a `Node` holds of a `Message`, beside its role and text.
_DETAILS = ("reasoning", "tool_calls", "tool_call_id", "name", "tools")


def new_id() -> str:
    return uuid.uuid4().hex[:16]


@dataclass(eq=False)
class Node:
    role: str
    text: str = ""
    id: str = field(default_factory=new_id)
    created: float = field(default_factory=time.time)
    parent: Node | None = field(default=None, repr=False)
    children: list[Node] = field(default_factory=list, repr=False)
    selected: Node | None = field(default=None, repr=False)  # the child on the shown path
    attached: tuple[AttachedPart, ...] = ()  # the parts that `text` begins with
    rest: str = ""  # of a raw text: what follows the point that its replies continue from
    # For an imported message, as in `Message`:
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    name: str = ""
    tools: str = ""
    # For a generated reply:
    model: str = ""
    vocabulary: str = ""
    sampling: Sampling | None = None
    edits: ModelEdits = UNEDITED
    reason: Reason | None = None  # None: it can go on
    ids: list[int] = field(default_factory=list, repr=False)
    logprob: float = 0.0
    dropped: int = 0
    context_tokens: int = 0
    # Steps are large, so the store may take them away and give a way to fetch them again.
    held_steps: list[Step] | None = field(default_factory=list, repr=False)
    fetch_steps: Callable[[], list[Step]] = field(default=list, repr=False)
    saved_steps: int = 0
    origin: tuple[str, int] | None = None  # a stored reply that has this many of the same steps
    # Made in this run. One from the store may be open elsewhere, and is left as it is.
    ours: bool = True

    @classmethod
    def holding(cls, message: Message) -> Node:
        details = {name: getattr(message, name) for name in _DETAILS}
        reason: Reason | None = "eos" if message.finished else None
        return cls(message.role, message.content, reason=reason, **details)

    @classmethod
    def reply_by(cls, info: ModelInfo, sampling: Sampling) -> Node:
        return cls(
            "assistant",
            model=info.label,
            vocabulary=info.vocabulary,
            sampling=sampling,
            edits=info.edits,
        )

    def message(self) -> Message:
        details = {name: getattr(self, name) for name in _DETAILS}
        return Message(self.role, self.text, finished=self.reason in FINISHED, **details)

    @property
    def steps(self) -> list[Step]:
        if self.held_steps is None:
            self.held_steps = self.fetch_steps()
        return self.held_steps

    @property
    def typed(self) -> str:
        """Its text without its attachments."""
        return Draft.from_message(self.text, self.attached).text

    def adopt(self, child: Node, *, selected: bool) -> Node:
        """Links them, and no more. `Conversation.add` also notes the change for the store."""
        child.parent = self
        self.children.append(child)
        if selected or self.selected is None:
            self.selected = child
        return child

    def duplicate(self) -> Node:
        """With a new id and no relatives. It holds its steps, if they can still be read."""
        steps: list[Step] = []
        with suppress(GlasschatError):
            steps = list(self.fetch_steps() if self.held_steps is None else self.held_steps)
        return replace(
            self,
            id=new_id(),
            parent=None,
            children=[],
            selected=None,
            ids=list(self.ids),
            held_steps=steps,
            fetch_steps=list,
            saved_steps=0,
            origin=None,
            ours=True,
        )

    @property
    def is_selected(self) -> bool:
        return self.parent is not None and self.parent.selected is self

    @property
    def siblings(self) -> list[Node]:
        return self.parent.children if self.parent else [self]

    def extend(self, steps: Sequence[Step]) -> None:
        self.steps.extend(steps)
        self.text += "".join(step.text for step in steps)
        self.ids += [step.id for step in steps]
        self.logprob += sum(step.logprob for step in steps if not math.isnan(step.logprob))
        if steps:
            self.dropped = steps[-1].dropped
            self.context_tokens = steps[-1].context_tokens + 1

    def lineage(self) -> list[Node]:
        """From the first message down to this one."""
        nodes = []
        node = self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class Header(NamedTuple):
    """What the store keeps of a conversation beside its messages."""

    title: str
    label: str
    system: str
    raw: bool
    selected: str | None
    draft: str
    draft_attached: tuple[AttachedPart, ...]
    document: str  # empty where it follows the branch, so that a reply does not rewrite it
    follows_branch: bool
    setup: dict[str, Any]
    imported: bool


@dataclass(eq=False)
class Conversation:
    id: str = field(default_factory=new_id)
    title: str = ""
    system: str = ""
    raw: bool = False  # plain completion: each first message is a text, and its replies continue it
    draft: str = ""
    draft_attached: tuple[AttachedPart, ...] = ()
    document: str = ""  # the editor's text, in raw mode
    setup: dict[str, Any] = field(default_factory=dict)  # see remembered.py
    imported: bool = False  # from a file: its setup and its words may not be the user's own
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    root: Node = field(default_factory=lambda: Node("root", id=""))
    # What the store has yet to hear of.
    changed: dict[Node, object] = field(default_factory=dict)
    removed: list[Node] = field(default_factory=list)
    stored: Header | None = field(default=None, repr=False)  # as it was last read or written
    writer: str = field(default_factory=new_id)  # tells this copy from one in another instance

    @property
    def label(self) -> str:
        return self.title or self.opening

    @property
    def opening(self) -> str:
        """The first words that were typed, or else the name of an attachment."""
        first = next(filter(None, (text.strip() for text in self._openings())), "")
        words = " ".join(first[: 4 * TITLE_LENGTH].split())[:TITLE_LENGTH]
        return words.encode(errors="replace").decode()  # a file's name may be any bytes

    def _openings(self) -> Iterator[str]:
        yield from (node.typed for node in self.walk() if node.role == "user")
        yield from (part.name for node in self.walk() for part in node.attached)
        yield Draft.from_message(self.draft, self.draft_attached).text
        yield self.document
        yield from (part.name for part in self.draft_attached)
        yield from (node.text for node in self.root.children)

    @property
    def is_empty(self) -> bool:
        return not (self.root.children or self.draft or self.document)

    def header(self) -> Header:
        follows_branch = bool(self.document) and self.document == self.branch_text()
        return Header(
            title=self.title,
            label=self.label,
            system=self.system,
            raw=self.raw,
            selected=self.root.selected.id if self.root.selected else None,
            draft=self.draft,
            draft_attached=self.draft_attached,
            document="" if follows_branch else self.document,
            follows_branch=follows_branch,
            setup=dict(self.setup),
            imported=self.imported,
        )

    def duplicate(self) -> Conversation:
        """A whole copy with new ids, which owes nothing to the store."""
        root = Node("root", id="")
        copies: dict[Node | None, Node] = {self.root: root}
        for node in self.walk():
            copies[node] = copies[node.parent].adopt(node.duplicate(), selected=node.is_selected)
        return replace(
            self, id=new_id(), root=root, changed={}, removed=[], stored=None, writer=new_id()
        )

    def path(self) -> list[Node]:
        return self.leaf.lineage()

    def branch_text(self) -> str:
        """In raw mode: the whole text as the shown branch has it, without later edits."""
        path = self.path()
        return "".join(node.text for node in path) + (path[0].rest if path else "")

    def follow_branch(self) -> None:
        """A raw text's document becomes that of the shown branch."""
        if self.raw:
            self.document = self.branch_text()

    def shown(self) -> list[Node]:
        """The current branch, after the system prompt."""
        system = [Node("system", self.system)] if self.system else []
        return system + self.path()

    @property
    def leaf(self) -> Node:
        node = self.root
        while node.selected:
            node = node.selected
        return node

    def walk(self) -> Iterator[Node]:
        """Every message, parents first."""
        waiting = self.root.children[::-1]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += node.children[::-1]

    def touch(self, node: Node) -> None:
        self.changed[node] = object()  # a save that is under way can tell it from the one it saw

    def add(self, parent: Node, node: Node) -> Node:
        self.select(parent)
        parent.adopt(node, selected=True)
        self.touch(parent)
        self.touch(node)
        return node

    def select(self, node: Node) -> None:
        for link in node.lineage():
            if link.parent and link.parent.selected is not link:
                link.parent.selected = link
                self.touch(link.parent)

    def remove(self, node: Node) -> None:
        """Only for a message without children."""
        assert node.parent is not None
        node.siblings.remove(node)
        if node.parent.selected is node:
            node.parent.selected = node.siblings[-1] if node.siblings else None
            self.touch(node.parent)
        self.changed.pop(node, None)
        self.removed.append(node)

    def fork(self, reply: Node, keep: int) -> Node:
        """A sibling that has the reply's first `keep` tokens."""
        assert reply.parent is not None
        kept = ("model", "vocabulary", "sampling", "edits")
        branch = Node("assistant", **{name: getattr(reply, name) for name in kept})
        branch.extend(reply.steps[:keep])
        branch.origin = reply.id, min(keep, reply.saved_steps)
        return self.add(reply.parent, branch)

    def prune(self, kept: Node) -> None:
        """Drop unfinished siblings that are only the start of another, as an undo leaves."""

        def begins(stub: Node, other: Node) -> bool:
            facts = ("model", "vocabulary", "edits")
            same_model = all(getattr(other, name) == getattr(stub, name) for name in facts)
            same = same_model and other.ids[: len(stub.ids)] == stub.ids
            return other is not stub and same and other.text.startswith(stub.text)

        for node in list(kept.siblings):
            is_stub = node.role == "assistant" and node.reason is None and not node.children
            is_spare = is_stub and node.ours and node is not kept
            if is_spare and any(begins(node, other) for other in kept.siblings):
                self.remove(node)

    def prompt(self, last: Node, vocabulary: str) -> Prompt:
        """What the model is given to write the message after `last`."""
        if self.raw:
            return "".join(node.text for node in last.lineage())
        messages = [Message("system", self.system)] if self.system else []
        for node in last.lineage():
            ids = tuple(node.ids) if node.vocabulary == vocabulary else ()
            messages.append(node.message()._replace(ids=ids, finished=True))
        return messages
