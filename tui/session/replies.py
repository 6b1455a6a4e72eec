"""Has the engine write replies into the conversation."""

import math
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace

from glasschat.engine.edits import ModelEdits
from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.service.requests import Place, Upcoming, Write
from glasschat.engine.steps import Step
from glasschat.tui.conversations.tree import Node
from glasschat.tui.remembered import remember
from glasschat.tui.session import document
from glasschat.tui.session.scheduling import BackgroundJob
from glasschat.tui.session.state import Mode, NextToken, State
from glasschat.tui.session.storage import Storage

SAME_NUMBER = 1e-3  # torch sums in another order when the batch changes


def knows_tokens(reply: Node, info: ModelInfo) -> bool:
    return reply.vocabulary == info.vocabulary and len(reply.steps) == len(reply.ids)


def _wrote(reply: Node, info: ModelInfo) -> bool:
    """By name. A model at another precision, or with an adapter, has another."""
    return (reply.model, reply.edits) == (info.label, info.edits) and knows_tokens(reply, info)


class ReplyWriter:
    """Runs, stops and branches replies, and keeps each to one model's numbers."""

    def __init__(self, state: State, storage: Storage, on_finished: Callable[[], None]) -> None:
        self._state = state
        self._storage = storage
        self._on_finished = on_finished
        self._last_written: object = None  # spares each step the check of `reproduces`
        self.background = BackgroundJob(state.notifier)

    def tree_changed(self, *, save_now: bool = False) -> None:
        document.follow_branch(self._state)
        self._storage.note(self._state.conversation, now=save_now)
        self._state.notifier.changed()

    def store_unsent(self) -> None:
        conversation = self._state.conversation
        unsent = self._state.composition.unsent
        if (unsent.message, unsent.parts) != (conversation.draft, conversation.draft_attached):
            conversation.draft = unsent.message
            conversation.draft_attached = unsent.parts
            self._storage.note(conversation)
        self._state.notifier.typed()

    def remember_setup(self) -> None:
        state = self._state
        if state.engine.info:
            remember(state.conversation, state.engine.options, state.changes, state.engine.edits)

    async def run(self, reply: Node, job: Callable[[], Awaitable[object]]) -> None:
        """Lets a reply run on by itself."""
        state = self._state

        async def write() -> None:
            state.writing = reply
            state.notifier.changed()
            try:
                await job()
            except Exception:
                self._unqueue()
                raise
            finally:
                state.writing = None
            self._on_finished()

        await self.background.start(write)

    def _unqueue(self) -> None:
        if self._state.composition.queued:
            self._state.composition.unqueue()
            self.store_unsent()

    async def suspend(self) -> Node | None:
        """Stops, but leaves the queue waiting. Returns the reply that was running."""
        reply = self._state.writing
        await self.background.stop()
        if self._state.mode is Mode.PLAYING:
            self._state.mode = Mode.STEPPING
        return reply

    async def stop(self) -> None:
        """Messages that were waiting for the reply's end go back to the box."""
        await self.suspend()
        self._unqueue()

    def interrupt(self) -> None:
        """As `stop`, for a caller that cannot wait. No further token is taken."""
        if self._state.writing:
            self.background.cancel()
            self._unqueue()

    def place(self, reply: Node, index: int, sampling: Sampling | None = None) -> Place:
        """The point before the reply's token `index`, with today's settings and its own seed."""
        assert reply.parent is not None
        sampling = sampling or self._state.sampling
        if sampling.seed is None and reply.sampling:
            sampling = replace(sampling, seed=reply.sampling.seed)
        prefix = tuple(step.token() for step in reply.steps[:index])
        return self.place_after(reply.parent, sampling)._replace(prefix=prefix)

    def place_after(self, last: Node, sampling: Sampling | None = None) -> Place:
        info = self._state.engine.ready()
        prompt = self._state.conversation.prompt(last, info.vocabulary)
        # Another model may have a larger window, so only cuts made by this one carry over.
        cuts = (
            node.dropped
            for node in reversed(last.lineage())
            if node.ids and node.ours and node.model == info.label
        )
        return Place(prompt, sampling or self._state.sampling, (), next(cuts, 0))

    def new_reply(self, parent: Node) -> Node:
        state = self._state
        reply = Node.reply_by(state.engine.ready(), state.sampling.seeded())
        state.fork = None
        self.remember_setup()
        return state.conversation.add(parent, reply)

    async def reproduces(self, reply: Node, index: int) -> bool:
        """Whether the odds kept for that token are the ones that the loaded model gives now.

        Two checkpoints can have one name, and the system prompt can have changed.
        """
        info = self._state.engine.ready()
        if not _wrote(reply, info):
            return False
        if info.spec is None:  # a server's numbers differ from run to run
            return True
        return await self.same_odds(reply, index, self._state.sampling)

    async def same_odds(self, reply: Node, index: int, sampling: Sampling) -> bool:
        """With the reply's own edits, whichever are in force."""
        kept = reply.steps[index]
        # A constraint might refuse the earlier tokens.
        fresh = await self.peek(reply, index, sampling.for_the_prompt(), reply.edits)
        if fresh is None or fresh.entropy is None or kept.entropy is None:
            return False
        pairs = [(fresh.entropy, kept.entropy)]
        pairs += [(a.logprob, b.logprob) for a, b in zip(fresh.top[:1], kept.top, strict=False)]
        return all(math.isclose(a, b, abs_tol=SAME_NUMBER) for a, b in pairs)

    def _writing_context(self, reply: Node) -> object:
        state = self._state
        engine = state.engine
        return reply, engine.client, engine.edits, state.conversation.system, state.sampling.think

    def wrote_last(self, reply: Node) -> bool:
        """If so, it is what the engine's cache holds."""
        return self._last_written == self._writing_context(reply)

    async def branch(self, reply: Node, index: int) -> tuple[Node, tuple[int | str, ...]]:
        """A reply that may grow after token `index`, and what to write into it first.

        A reply holds one model's numbers, so another model's tokens are written and scored anew.
        """
        assert reply.parent is not None
        info = self._state.engine.ready()
        if not knows_tokens(reply, info):
            text = "".join(step.text for step in reply.steps[:index]) if reply.steps else reply.text
            return self.new_reply(reply.parent), (text,) if text else ()
        if index and not self.wrote_last(reply):
            same_model = await self.reproduces(reply, index - 1)
        else:
            same_model = _wrote(reply, info)
        if not same_model:
            return self.new_reply(reply.parent), tuple(reply.ids[:index])
        if index < len(reply.ids) or reply.children or not reply.ours:
            self.remember_setup()
            reply = self._state.conversation.fork(reply, index)
        return reply, ()

    async def write(
        self,
        reply: Node,
        forced: tuple[int | str, ...] = (),
        count: int | None = None,
        until_below: float = 0,
        sampling: Sampling | None = None,
    ) -> None:
        """Under the reply's own edits, so that those stored with it are those that wrote it."""
        state = self._state
        conversation = state.conversation
        place = self.place(reply, len(reply.ids), sampling)
        self._last_written = reply.edits == state.engine.edits and self._writing_context(reply)
        if state.writing:
            state.writing = reply  # it may have become a branch of the one that was asked for
        self.tree_changed()
        try:
            request = Write(place, forced, count, until_below)
            async with aclosing(state.engine.stream(request, reply.edits)) as events:
                async for event in events:
                    if isinstance(event, Upcoming):
                        state.next_token = NextToken(reply, len(reply.ids), event.step)
                        continue
                    reply.extend(event.steps)
                    reply.reason = event.reason
                    reply.sampling = place.sampling
                    state.speed = event.tokens_per_second or state.speed
                    conversation.touch(reply)
                    self.tree_changed()
        finally:
            if reply in reply.siblings:
                conversation.prune(reply)
            self._storage.note(conversation)

    async def resume(self, reply: Node, count: int | None = None, until_below: float = 0) -> None:
        branch, rewritten = await self.branch(reply, len(reply.ids))
        await self.write(branch, rewritten, count, until_below)

    async def peek(
        self,
        reply: Node,
        index: int,
        sampling: Sampling | None = None,
        edits: ModelEdits | None = None,
    ) -> Step | None:
        """What the sampler makes of that point now. The logits are usually still at hand."""
        engine = self._state.engine
        if not knows_tokens(reply, engine.ready()):
            return None
        event = await engine.ask(Write(self.place(reply, index, sampling), count=0), edits)
        return event.step if isinstance(event, Upcoming) else None
