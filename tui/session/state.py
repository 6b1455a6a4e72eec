"""All that the screens draw. They only read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Candidate, Step
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.database import StoreError
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.tui.conversations.unsure import UnsureWord, unsure_words
from glasschat.tui.files import TextFile
from glasschat.tui.keymap import Keymap
from glasschat.tui.session.composition import Composition
from glasschat.tui.session.engine import EngineConnection
from glasschat.tui.session.notices import Notifier

END = 1 << 30  # an index that stays at the end as the reply grows


class Mode(Enum):
    TYPING = auto()
    STEPPING = auto()  # a cursor is on a token
    PLAYING = auto()  # the cursor moves on by itself, slowly


class Cursor(NamedTuple):
    node: Node | None = None  # None: the newest message
    token: int = END


class NextToken(NamedTuple):
    """What the sampler would do after a reply's first `length` tokens."""

    reply: Node
    length: int
    step: Step


@dataclass(frozen=True, eq=False)
class Spotlight:
    """A message for the transcript to bring into view, at a word if one is given."""

    node: Node
    word: str = ""


@dataclass(frozen=True)
class Display:
    as_tokens: bool = False
    colouring: int = 0
    unfolded: bool = False
    panel: bool = True


@dataclass(eq=False)
class State:
    keymap: Keymap
    notifier: Notifier
    engine: EngineConnection
    conversation: Conversation
    mode: Mode = Mode.TYPING
    display: Display = field(default_factory=Display)
    composition: Composition = field(default_factory=lambda: Composition(Draft()))
    changes: Mapping[str, Any] = field(default_factory=dict)  # to the model's sampling defaults
    writing: Node | None = None  # the reply that is running on by itself
    speed: float | None = None
    fork: Node | None = None  # the message whose children the branch keys flip through
    spotlight: Spotlight | None = None
    # In raw mode:
    file: TextFile | None = None
    caret: tuple[int, int] = (0, 0)  # a row and a column of the document
    # In step mode:
    cursor: Cursor = field(default_factory=Cursor)
    next_token: NextToken | None = None
    highlighted: tuple[Step, Candidate] | None = None
    previews: dict[int, str] = field(default_factory=dict)
    scored: dict[Node, list[Step]] = field(default_factory=dict)  # messages that we did not write
    rate: float = 2
    unsure_below: float = 0.5
    _unsure: tuple[object, list[UnsureWord]] = field(default_factory=lambda: (None, []))

    @property
    def stepping(self) -> bool:
        return self.mode is not Mode.TYPING

    @property
    def running(self) -> bool:
        return self.writing is not None or self.mode is Mode.PLAYING

    @property
    def sampling(self) -> Sampling:
        return self.sampling_with(self.changes)

    @property
    def prompt_settings(self) -> Sampling:
        return self.sampling.for_the_prompt()

    def sampling_with(self, changes: Mapping[str, Any]) -> Sampling:
        info = self.engine.info
        return (info.sampling if info else Sampling()).with_changes(changes)

    def steps_of(self, node: Node) -> list[Step]:
        try:
            return node.steps or self.scored.get(node, [])
        except StoreError as error:
            node.held_steps = []  # its text still shows
            self.notifier.say(str(error), error=True)
            return []

    def held_steps_of(self, node: Node) -> list[Step]:
        """Those that can be had without reading the store."""
        return node.held_steps or self.scored.get(node, [])

    def model_of(self, node: Node) -> str:
        """Whose numbers `steps_of` gives."""
        info = self.engine.info
        return info.label if info and node in self.scored else node.model

    def other_model(self, node: Node) -> str:
        """Whose numbers `steps_of` gives, or nothing if they are the loaded model's."""
        info = self.engine.info
        model = self.model_of(node)
        return "" if info and model == info.label else model

    def can_grow(self, node: Node) -> bool:
        unfinished = node.role == "assistant" and node.reason in (None, "length")
        return unfinished and node not in self.scored

    @property
    def node(self) -> Node:
        """The message under the cursor, or else the newest."""
        return self.cursor.node or self.conversation.leaf

    def last_index(self, node: Node) -> int:
        """Equal to the number of steps where a token is yet to come."""
        count = len(self.steps_of(node))
        return count if self.can_grow(node) else max(0, count - 1)

    @property
    def index(self) -> int:
        return min(self.cursor.token, self.last_index(self.node))

    @property
    def at_next(self) -> bool:
        node = self.node
        return self.stepping and self.can_grow(node) and self.index == len(node.ids)

    @property
    def step(self) -> Step | None:
        """The step under the cursor, or the latest while a reply is running."""
        node = self.node
        if self.at_next and not self.writing:
            known = self.next_token
            return known.step if known and known[:2] == (node, self.index) else None
        steps = self.steps_of(node)
        return steps[min(self.index, len(steps) - 1)] if steps else None

    @property
    def candidate(self) -> Candidate | None:
        """The highlighted one: at first, the sampler's own choice."""
        step = self.step
        if self.highlighted and self.highlighted[0] is step:
            return self.highlighted[1]
        return step.chosen if step else None

    @property
    def unsure_words(self) -> list[UnsureWord]:
        """Of the message under the cursor, least certain first."""
        steps = self.steps_of(self.node)
        key = self.node, len(steps)
        if self._unsure[0] != key:
            self._unsure = key, unsure_words(steps)
        return self._unsure[1]

    @property
    def forks(self) -> list[Node]:
        """The shown messages that have other branches."""
        return [node for node in self.conversation.path() if len(node.siblings) > 1]

    @property
    def active_fork(self) -> Node | None:
        """The one that was chosen, or else the nearest at or before the cursor."""
        forks = [node for node in self.node.lineage() if len(node.siblings) > 1]
        chosen = [node for node in forks if node.parent is self.fork]
        return (chosen or forks)[-1] if forks else None
