"""One open conversation, and the writing of its replies."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.service.requests import Place, Upcoming, Write
from glasschat.engine.steps import Step, check_text
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.tui.session.keeper import Keeper
from glasschat.tui.session.link import Link
from glasschat.tui.session.listener import Listener
from glasschat.weights.common.errors import GlasschatError

MOST_WAITING_JOBS = 16  # a held key must not run on for long after it is let go
SAME_NUMBER = 1e-3  # torch sums in another order when the batch changes


class Chat:
    def __init__(self, listener: Listener, link: Link, keeper: Keeper) -> None:
        self._listener, self.link, self.keeper = listener, link, keeper
        self.conversation = Conversation()
        self.changes: dict[str, Any] = {}  # to the model's own sampling defaults
        self.writing: Node | None = None  # the reply that is running on by itself
        self.upcoming: tuple[Node, int, Step] | None = None
        self.speed: float | None = None
        self._last_written: object = None  # spares each step the check of `reproduces`
        self._jobs: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    @property
    def sampling(self) -> Sampling:
        return self.sampling_with(self.changes)

    def sampling_with(self, changes: Mapping[str, Any]) -> Sampling:
        return (self.link.info.sampling if self.link.info else Sampling()).with_changes(changes)

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def enqueue(self, job: Callable[[], Awaitable[object]]) -> None:
        """Jobs run in turn, so that quick keys act in the order they were pressed."""

        async def run() -> None:
            async with self._turn:
                try:
                    await job()
                except GlasschatError as error:
                    self._listener.say(str(error), error=True)

        if len(self._jobs) < MOST_WAITING_JOBS:
            self._jobs.add(task := asyncio.create_task(run()))
            task.add_done_callback(self._job_done)

    def _job_done(self, task: asyncio.Task[None]) -> None:
        self._jobs.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._listener.say(
                f"That failed, which is a bug in glasschat: {error!r:.200}", error=True
            )
        self._listener.redraw()

    def stop(self) -> None:
        for task in self._jobs:
            task.cancel()
        self._jobs.clear()
        self.writing = None

    def changed(self) -> None:
        self.keeper.note(self.conversation)
        self._listener.redraw()

    def open(self, conversation: Conversation) -> None:
        self.stop()
        self.keeper.flush()
        self.conversation, self.upcoming, self.speed = conversation, None, None

    def place(self, reply: Node, index: int, sampling: Sampling | None = None) -> Place:
        """The point before the reply's token `index`, with today's settings and its own seed."""
        assert reply.parent is not None
        sampling = sampling or self.sampling
        if sampling.seed is None and reply.sampling:
            sampling = replace(sampling, seed=reply.sampling.seed)
        prefix = tuple(step.token() for step in reply.steps[:index])
        return self.place_after(reply.parent, sampling)._replace(prefix=prefix)

    def place_after(self, last: Node, sampling: Sampling | None = None) -> Place:
        info = self.link.ready()
        prompt = self.conversation.prompt(last, info.vocabulary)
        # Another model may have a larger window, so only cuts made by this one carry over.
        cuts = (
            n.dropped
            for n in reversed(last.lineage())
            if n.ids and n.ours and n.model == info.label
        )
        return Place(prompt, sampling or self.sampling, (), next(cuts, 0))

    def new_reply(self, parent: Node) -> Node:
        info = self.link.ready()
        reply = Node(
            "assistant",
            model=info.label,
            vocabulary=info.vocabulary,
            sampling=self.sampling.seeded(),
        )
        return self.conversation.add(parent, reply)

    def knows_tokens(self, reply: Node, info: ModelInfo) -> bool:
        return reply.vocabulary == info.vocabulary and len(reply.steps) == len(reply.ids)

    def wrote(self, reply: Node, info: ModelInfo) -> bool:
        """By name. A model at another precision, or with an adapter, has another."""
        return reply.model == info.label and self.knows_tokens(reply, info)

    async def reproduces(self, reply: Node, index: int) -> bool:
        """Whether the odds kept for that token are the ones that the loaded model gives now.

        Two checkpoints can have one name, and the system prompt can have changed.
        """
        info = self.link.ready()
        if not self.wrote(reply, info):
            return False
        if info.spec is None:  # a server's numbers differ from run to run
            return True
        kept = reply.steps[index]
        # Only the settings that shape the prompt: a constraint might refuse the earlier tokens.
        plain = Sampling(think=self.sampling.think, max_tokens=self.sampling.max_tokens)
        fresh = await self.peek(reply, index, plain)
        if fresh is None or fresh.entropy is None or kept.entropy is None:
            return False
        pairs = [(fresh.entropy, kept.entropy)]
        pairs += [(a.logprob, b.logprob) for a, b in zip(fresh.top[:1], kept.top, strict=False)]
        return all(math.isclose(a, b, abs_tol=SAME_NUMBER) for a, b in pairs)

    def _writing_context(self, reply: Node) -> object:
        return reply, self.link.process_id, self.conversation.system, self.sampling.think

    def send(self, text: str, parent: Node, *, paused: bool = False) -> None:
        """If no reply can begin, a chat's message goes back to the input box."""
        check_text(text)
        self.link.ready()
        self.stop()
        conversation, shown_before = self.conversation, self.conversation.leaf
        self.keeper.release_steps(conversation)
        tools = parent.selected.tools if parent.selected else ""  # of the message that is edited
        message = conversation.add(parent, Node("user", text, tools=tools))
        reply = self.new_reply(message)
        self.changed()
        self.keeper.flush()

        async def answer() -> None:
            try:
                await self.write(reply, count=0 if paused else None)
            except GlasschatError:
                if not reply.ids and message.children == [reply] and not conversation.raw:
                    conversation.remove(reply)
                    conversation.remove(message)
                    conversation.select(shown_before)
                    self._listener.give_back(text)
                    self.changed()
                raise

        self.enqueue(answer)

    def dictate(self, text: str, parent: Node) -> None:
        """A reply in the user's own words, scored token by token and open to be continued."""
        check_text(text)
        self.stop()
        reply = self.new_reply(parent)

        async def write() -> None:
            try:
                await self.write(reply, (text,), count=0)
            finally:
                if reply.text != text:
                    self._listener.give_back(text)

        self.enqueue(write)

    async def branch(self, reply: Node, index: int) -> tuple[Node, tuple[int | str, ...]]:
        """A reply that may grow after token `index`, and what to write into it first.

        A reply holds one model's numbers, so another model's tokens are written and scored anew.
        """
        assert reply.parent is not None
        info = self.link.ready()
        if not self.knows_tokens(reply, info):
            text = "".join(step.text for step in reply.steps[:index]) if reply.steps else reply.text
            return self.new_reply(reply.parent), (text,) if text else ()
        if index and self._last_written != self._writing_context(reply):
            same_model = await self.reproduces(reply, index - 1)
        else:
            same_model = self.wrote(reply, info)
        if not same_model:
            return self.new_reply(reply.parent), tuple(reply.ids[:index])
        if index < len(reply.ids) or reply.children or not reply.ours:
            reply = self.conversation.fork(reply, index)
        return reply, ()

    async def write(
        self,
        reply: Node,
        forced: tuple[int | str, ...] = (),
        count: int | None = None,
        until_below: float = 0,
    ) -> None:
        conversation, place = self.conversation, self.place(reply, len(reply.ids))
        self._last_written = self._writing_context(reply)
        self.writing = reply if count is None else self.writing
        self._listener.redraw()
        try:
            async with aclosing(
                self.link.stream(Write(place, forced, count, until_below))
            ) as events:
                async for event in events:
                    if isinstance(event, Upcoming):
                        self.upcoming = reply, len(reply.ids), event.step
                        continue
                    reply.extend(event.steps)
                    reply.reason, reply.sampling = event.reason, place.sampling
                    self.speed = event.tokens_per_second or self.speed
                    conversation.touch(reply)
                    self.changed()
        finally:
            if self.writing is reply and count is None:
                self.writing = None
            if reply in reply.siblings:
                conversation.prune(reply)
            self.keeper.note(conversation)

    async def resume(self, reply: Node, count: int | None = None, until_below: float = 0) -> None:
        branch, rewritten = await self.branch(reply, len(reply.ids))
        await self.write(branch, rewritten, count, until_below)

    async def peek(self, reply: Node, index: int, sampling: Sampling | None = None) -> Step | None:
        """What the sampler makes of that point now. The logits are usually still at hand."""
        if not self.knows_tokens(reply, self.link.ready()):
            return None
        event = await self.link.ask(Write(self.place(reply, index, sampling), count=0))
        return event.step if isinstance(event, Upcoming) else None
