"""Step mode's ways to change a reply: advance, undo, and put another token at the cursor."""

import asyncio
import time
from contextlib import aclosing

from glasschat.engine.service.requests import LookAhead
from glasschat.engine.steps import Candidate
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.candidates import all_candidates
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter, knows_tokens
from glasschat.tui.session.state import Cursor, Mode, State
from glasschat.weights.common.errors import GlasschatError, UsageError

RATES = (0.5, 1, 2, 4, 8, 16, 32)
PREVIEWED = 5


class Stepper:
    def __init__(self, state: State, replies: ReplyWriter, navigator: Navigator) -> None:
        self._state = state
        self._replies = replies
        self._navigator = navigator

    def _follow_growing_reply(self) -> Node:
        state = self._state
        reply = state.node
        if not state.can_grow(reply) or reply.children:
            raise UsageError(
                f"This reply has ended. Move back with {state.keymap['back']} and pick another "
                "token, or undo."
            )
        state.cursor = Cursor()
        return reply

    async def advance(self) -> None:
        state = self._state
        if state.running:
            await self._navigator.pause()
            return
        await self._navigator.hold_still()
        if state.index < state.last_index(state.node):
            await self._navigator.move(1)
        else:
            await self._replies.resume(self._follow_growing_reply(), 1)

    async def run_until_unsure(self) -> None:
        await self._navigator.hold_still()
        reply = self._follow_growing_reply()
        threshold = self._state.unsure_below
        await self._replies.run(reply, lambda: self._replies.resume(reply, None, threshold))

    def set_unsure_below(self, typed: str) -> None:
        try:
            threshold = float(typed.strip("% ")) / (100 if "%" in typed else 1)
        except ValueError:
            threshold = 0
        if not 0 < threshold <= 1:
            raise UsageError("The threshold must be above 0 and at most 1, such as 0.5 or 50%.")
        self._state.unsure_below = threshold

    async def play(self) -> None:
        if self._state.mode is Mode.PLAYING:
            await self._navigator.pause()
            return
        await self._navigator.hold_still()
        self._follow_growing_reply()
        await self._replies.background.start(self._play)

    async def _play(self) -> None:
        state = self._state
        state.mode = Mode.PLAYING
        try:
            while True:
                started = time.monotonic()
                await self._replies.resume(state.node, 1)
                state.notifier.changed()
                if state.node.reason:
                    return
                await asyncio.sleep(1 / state.rate - (time.monotonic() - started))
        finally:
            state.mode = Mode.STEPPING

    def change_rate(self, offset: int) -> None:
        state = self._state
        state.rate = RATES[max(0, min(len(RATES) - 1, RATES.index(state.rate) + offset))]
        state.notifier.say(f"Slow motion plays {state.rate:g} tokens a second.")

    async def undo(self) -> None:
        """The last token, or all from the cursor on. The longer reply stays, as a sibling."""
        state = self._state
        await self._navigator.hold_still()
        reply = self._navigator.generated_reply()
        if reply.steps:
            shorter = state.conversation.fork(reply, min(state.index, len(reply.ids) - 1))
            state.conversation.prune(shorter)
            state.cursor = Cursor()
            state.fork = None
            self._replies.tree_changed()
            await self._navigator.fetch()

    async def highlight(self, offset: int) -> bool:
        """False if that would run past the candidates that the step keeps."""
        state = self._state
        previews = state.previews
        await self._navigator.hold_still()
        state.previews = previews  # they are there to choose among
        if (step := state.step) and (current := state.candidate):
            known = all_candidates(step)
            number = max(0, [candidate.id for candidate in known].index(current.id) + offset)
            if number >= len(known):
                return False
            state.highlighted = step, known[number]
        return True

    async def pick_highlighted(self) -> None:
        await self._navigator.hold_still()
        if candidate := self._state.candidate:
            await self.pick(candidate)

    async def pick_rank(self, rank: int) -> None:
        await self._navigator.hold_still()
        step = self._state.step
        ranked = [c for c in all_candidates(step) if c.rank == rank] if step else []
        if ranked:
            await self.pick(ranked[0])

    def _as_forced(self, choice: Candidate | str, reply: Node) -> int | str:
        if isinstance(choice, str):
            return choice
        if knows_tokens(reply, self._state.engine.ready()):
            return choice.id
        try:
            return choice.piece.decode()
        except UnicodeDecodeError:
            raise UsageError(
                "That is part of a character, in another model's vocabulary. Press "
                f"{self._state.keymap['type_text']} to type it whole."
            ) from None

    async def pick(self, choice: Candidate | str) -> None:
        """Put a token or some text at the cursor. From an earlier token, the new branch runs on."""
        state = self._state
        await self._navigator.hold_still()
        reply = self._navigator.generated_reply()
        index = state.index
        if isinstance(choice, Candidate) and reply.ids[index : index + 1] == [choice.id]:
            await self._navigator.move(1)
            return
        forced = self._as_forced(choice, reply)
        if state.at_next:
            await self._write_at(reply, index, forced, count=0)
        else:
            await self._replies.run(reply, lambda: self._write_at(reply, index, forced, None))

    async def _write_at(
        self, reply: Node, index: int, forced: int | str, count: int | None
    ) -> None:
        state = self._state
        branch, retyped = await self._replies.branch(reply, index)
        cursor = state.cursor
        state.cursor = Cursor()
        state.fork = None
        try:
            await self._replies.write(branch, (*retyped, forced), count)
        except GlasschatError:
            if branch is not reply and len(branch.ids) <= index and reply in branch.siblings:
                state.conversation.remove(branch)
                state.conversation.select(reply)
                state.cursor = cursor if state.stepping else Cursor()
                self._replies.tree_changed()
            raise

    async def look_ahead(self) -> None:
        state = self._state
        await self._navigator.hold_still()
        reply = self._navigator.generated_reply()
        step = state.step
        if step is None or not (
            state.at_next or await self._replies.reproduces(reply, state.index)
        ):
            raise UsageError("There are no candidates of the loaded model here to follow.")
        possible = [c.id for c in (*step.top, *step.promoted) if c.cut_by != "constraint"]
        request = LookAhead(self._replies.place(reply, state.index), tuple(possible[:PREVIEWED]))
        async with aclosing(state.engine.stream(request)) as previews:
            async for token, text in previews:
                state.previews[token] = text
                state.notifier.changed()
