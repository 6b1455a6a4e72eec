"""Step mode: a cursor on a token, and all that can be done from there."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from glasschat.engine.service.requests import LookAhead, Place, Score
from glasschat.engine.steps import Candidate, Step
from glasschat.tui.conversations.tree import Node
from glasschat.tui.conversations.unsure import is_surprising
from glasschat.tui.session.chat import Chat
from glasschat.tui.session.listener import Listener
from glasschat.weights.common.errors import GlasschatError, UsageError

END = 1 << 30  # a cursor that stays at the end as the reply grows
RATES = (0.5, 1, 2, 4, 8, 16, 32)
PREVIEWED = 5
SCORED_IN_MEMORY = 8
Job = Callable[[], Awaitable[object]]


def _whole_text(candidate: Candidate) -> str:
    try:
        return candidate.piece.decode()
    except UnicodeDecodeError:
        raise UsageError(
            "That is part of a character, in another model's vocabulary. Press t to type it whole."
        ) from None


class Stepper:
    def __init__(self, listener: Listener, chat: Chat) -> None:
        self._listener, self._chat = listener, chat
        self.active = False
        self.rate: float = 2
        self.unsure_below = 0.5
        self.playing = False
        self.previews: dict[int, str] = {}
        self._node: Node | None = None  # None: the newest message
        self._index = END
        self._scored: dict[Node, list[Step]] = {}

    def steps_of(self, node: Node) -> list[Step]:
        with self._chat.keeper.guarded():
            return node.steps or self._scored.get(node, [])
        node.held_steps = []
        return []

    def model_of(self, node: Node) -> str:
        """Whose numbers `steps_of` gives."""
        info = self._chat.link.info
        return info.label if info and node in self._scored else node.model

    def other_model(self, node: Node) -> str:
        """Whose numbers `steps_of` gives, or nothing if they are the loaded model's."""
        info = self._chat.link.info
        model = self.model_of(node)
        return "" if info and model == info.label else model

    def in_memory(self, node: Node) -> bool:
        return bool(node.held_steps) or node in self._scored

    @property
    def node(self) -> Node:
        return (self.active and self._node) or self._chat.conversation.leaf

    def can_grow(self, node: Node) -> bool:
        return (
            node.role == "assistant"
            and node.reason in (None, "length")
            and node not in self._scored
        )

    @property
    def index(self) -> int:
        """Equal to the number of steps when the cursor is on the token yet to come."""
        node = self.node
        last = len(self.steps_of(node)) - (not self.can_grow(node))
        return max(0, min(self._index if self.active else END, last))

    @property
    def at_next(self) -> bool:
        return self.active and self.can_grow(self.node) and self.index == len(self.node.ids)

    @property
    def step(self) -> Step | None:
        """The step under the cursor, or the latest while a reply is running."""
        node, index, upcoming = self.node, self.index, self._chat.upcoming
        if self.at_next and not self._chat.writing:
            return upcoming[2] if upcoming and upcoming[:2] == (node, index) else None
        steps = self.steps_of(node)
        return steps[min(index, len(steps) - 1)] if steps else None

    def enter(self) -> None:
        self.active, self._node, self._index = True, None, END

    def leave(self) -> None:
        self.active, self.previews = False, {}

    def forget_scores(self) -> None:
        self._scored.clear()
        self.previews = {}

    def pause(self) -> None:
        self._chat.stop()
        self.settle()

    def settle(self) -> None:
        self._chat.enqueue(self._settle)

    async def _settle(self) -> None:
        """Fetch whatever the cursor's place needs and does not have."""
        chat, node, info = self._chat, self.node, self._chat.link.info
        self._listener.redraw()
        if not self.active or info is None or node.parent is None:
            return
        if node.text and not self.steps_of(node) and info.spec:
            scored: list[Step] = []
            async with aclosing(
                chat.link.stream(Score(chat.place_after(node), last_message=True))
            ) as batches:
                async for batch in batches:
                    scored += batch
            self._scored = dict([*self._scored.items(), (node, scored)][-SCORED_IN_MEMORY:])
        elif self.at_next and self.step is None and (step := await chat.peek(node, len(node.ids))):
            chat.upcoming = node, len(node.ids), step

    def _do(self, job: Job) -> None:
        """A key that acts on the cursor first pauses a reply that is running."""
        if self._chat.writing or self.playing:
            self._chat.stop()

        async def run() -> None:
            self.previews = {}
            if self.node.parent:
                await job()
                await self._settle()

        self._chat.enqueue(run)

    def _move(self, change: Callable[[], tuple[Node | None, int]]) -> None:
        async def job() -> None:
            self._node, self._index = change()

        self._do(job)

    def go_to(self, node: Node, index: int = END) -> None:
        self._move(lambda: (node, index))

    def move(self, tokens: int) -> None:
        self._move(lambda: (self.node, max(0, self.index + tokens)))

    def move_to_message(self, offset: int) -> None:
        def neighbour() -> tuple[Node, int]:
            path = self._chat.conversation.path()
            return path[max(0, min(len(path) - 1, path.index(self.node) + offset))], END

        self._move(neighbour)

    def move_to_surprise(self, direction: int) -> None:
        def next_one() -> tuple[Node, int]:
            steps = self.steps_of(self.node)
            for distance in range(1, len(steps) + 1):
                if is_surprising(steps[index := (self.index + direction * distance) % len(steps)]):
                    return self.node, index
            raise UsageError("No token of this message was under 20% likely.")

        self._move(next_one)

    def flip(self, offset: int) -> None:
        """Show a sibling of this message, or of the nearest one before it that has any."""

        def sibling() -> tuple[Node, int]:
            forks = [node for node in self.node.lineage() if len(node.siblings) > 1]
            if not forks:
                raise UsageError(
                    "There is no other branch yet. Pick another token, edit or regenerate."
                )
            siblings = forks[-1].siblings
            self.show(chosen := siblings[(siblings.index(forks[-1]) + offset) % len(siblings)])
            return chosen, self._index

        self._move(sibling)

    def show(self, node: Node) -> None:
        self._chat.conversation.select(node)
        self._node = node
        self._chat.changed()

    def reply(self) -> Node:
        if self.node.role != "assistant" or self.node in self._scored:
            raise UsageError("These tokens were not generated here. Press e to edit the message.")
        return self.node

    def place(self, *, generated: bool = True) -> Place:
        """Pauses, since the engine does one thing at a time."""
        chat, info = self._chat, self._chat.link.ready()
        node = self.reply() if generated else self.node
        if info.spec is None:
            raise UsageError(
                "A server cannot supply this view. Load a model on this machine with ctrl+l."
            )
        if node.parent is None:
            raise UsageError(
                "There is nothing to look at yet. Send a message first, or run `glasschat tour`."
            )
        if chat.writing or self.playing:
            self.pause()
        if node.role == "assistant" and chat.knows_tokens(node, info):
            return chat.place(node, self.index)
        if generated:
            raise UsageError("Another model wrote this reply. Press t to type a continuation.")
        return chat.place_after(node)

    def _follow(self) -> None:
        self._node, self._index = None, END

    async def _advance(self, count: int | None = 1, until_below: float = 0) -> None:
        reply = self.node
        if not self.can_grow(reply) or reply.children:
            raise UsageError(
                "This reply has ended. Move back with ← and pick another token, or undo."
            )
        self._follow()
        await self._chat.resume(reply, count, until_below)

    def advance(self) -> None:
        async def job() -> None:
            if self.index < len(self.steps_of(self.node)) - (not self.can_grow(self.node)):
                self._index = self.index + 1
            else:
                await self._advance()

        if self._chat.writing or self.playing:
            self.pause()
        else:
            self._do(job)

    def run_until_unsure(self) -> None:
        self._do(lambda: self._advance(None, self.unsure_below))

    def play(self) -> None:
        async def job() -> None:
            self.playing = True
            try:
                while True:
                    started = time.monotonic()
                    await self._advance()
                    self._listener.redraw()
                    if self.node.reason:
                        return
                    await asyncio.sleep(1 / self.rate - (time.monotonic() - started))
            finally:
                self.playing = False

        if self.playing:
            self.pause()
        else:
            self._do(job)

    def change_rate(self, offset: int) -> None:
        self.rate = RATES[max(0, min(len(RATES) - 1, RATES.index(self.rate) + offset))]

    def undo(self) -> None:
        """The last token, or all from the cursor on. The longer reply stays, as a sibling."""

        async def job() -> None:
            reply, conversation = self.reply(), self._chat.conversation
            if reply.steps:
                conversation.prune(conversation.fork(reply, min(self.index, len(reply.ids) - 1)))
                self._follow()
                self._chat.changed()

        self._do(job)

    def pick(self, choose: Callable[[], Candidate | str | None]) -> None:
        """Put a token or some text at the cursor. From an earlier token, the new branch runs on."""

        async def job() -> None:
            if (choice := choose()) is None:
                return
            chat, reply, index, earlier = self._chat, self.reply(), self.index, not self.at_next
            forced: int | str = choice if isinstance(choice, str) else choice.id
            if earlier and reply.ids[index : index + 1] == [forced]:
                self._index = index + 1
                return
            if not isinstance(choice, str) and not chat.knows_tokens(reply, chat.link.ready()):
                forced = _whole_text(choice)
            branch, retyped = await chat.branch(reply, index)
            before = self._node, self._index
            self._follow()
            try:
                await chat.write(branch, (*retyped, forced), None if earlier else 0)
            except GlasschatError:
                if branch is not reply and len(branch.ids) <= index and reply in branch.siblings:
                    chat.conversation.remove(branch)
                    self.show(reply)
                    self._node, self._index = before
                raise

        self._do(job)

    def look_ahead(self) -> None:
        async def job() -> None:
            if not self.active:  # step mode was left while this waited, so there is no cursor
                return
            reply, step, chat = self.reply(), self.step, self._chat
            if step is None or not (self.at_next or await chat.reproduces(reply, self.index)):
                raise UsageError("There are no candidates of the loaded model here to follow.")
            possible = [c.id for c in (*step.top, *step.promoted) if c.cut_by != "constraint"]
            request = LookAhead(chat.place(reply, self.index), tuple(possible[:PREVIEWED]))
            async with aclosing(chat.link.stream(request)) as previews:
                async for token, text in previews:
                    self.previews[token] = text
                    self._listener.redraw()

        self._do(job)

    def settings_changed(self) -> None:
        self._chat.upcoming = None
        if not self._chat.writing:
            self.settle()
