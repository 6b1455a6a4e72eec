"""Enters and leaves step mode, and moves the cursor among tokens, messages and branches."""

from contextlib import aclosing

from glasschat.engine.service.requests import Place, Score
from glasschat.engine.steps import Step
from glasschat.tui.conversations.tree import Node
from glasschat.tui.conversations.unsure import UNLIKELY, is_surprising
from glasschat.tui.session import document
from glasschat.tui.session.replies import ReplyWriter, knows_tokens
from glasschat.tui.session.state import END, Cursor, Mode, NextToken, Spotlight, State
from glasschat.weights.common.errors import UsageError

SCORED_IN_MEMORY = 8


class Navigator:
    def __init__(self, state: State, replies: ReplyWriter) -> None:
        self._state = state
        self._replies = replies

    async def enter_step_mode(self) -> None:
        """A reply that is running pauses."""
        state = self._state
        if state.stepping:
            return
        await self._replies.stop()
        self.keep_edits()
        if state.conversation.leaf.parent is None:
            raise UsageError("That needs a reply to work on. Send a message first.")
        state.mode = Mode.STEPPING
        state.fork = None
        await self.fetch()

    async def leave_step_mode(self) -> None:
        state = self._state
        if not state.stepping:
            return
        if not state.writing:
            await self._replies.background.stop()
        state.mode = Mode.TYPING
        state.cursor = Cursor()
        state.previews = {}

    def keep_edits(self) -> None:
        if document.is_edited(self._state.conversation):
            document.keep_edits(self._state)
            self._replies.tree_changed()

    async def pause(self) -> None:
        await self._replies.stop()
        await self.fetch()

    async def hold_still(self) -> None:
        """Before acting at the cursor: a running reply pauses, and the cursor's numbers arrive."""
        if self._state.running:
            await self.pause()
        await self._replies.background.join()
        self._state.previews = {}

    async def fetch(self) -> None:
        """Begins to compute whatever the cursor's place needs and does not have."""
        state = self._state
        info = state.engine.info
        if not state.stepping or state.running or info is None:
            return
        node = state.node
        if node.text and not state.steps_of(node) and info.spec:
            await self._replies.background.start(lambda: self._score(node))
        elif state.at_next and state.step is None:
            await self._replies.background.start(lambda: self._peek(node))

    async def _score(self, node: Node) -> None:
        state = self._state
        steps: list[Step] = []
        request = Score(self._replies.place_after(node), last_message=True)
        async with aclosing(state.engine.stream(request)) as batches:
            async for batch in batches:
                steps += batch
        state.scored = dict([*state.scored.items(), (node, steps)][-SCORED_IN_MEMORY:])

    async def _peek(self, reply: Node) -> None:
        if step := await self._replies.peek(reply, len(reply.ids)):
            self._state.next_token = NextToken(reply, len(reply.ids), step)

    async def refresh(self, *, scores_too: bool = False) -> None:
        """After a change to what the numbers depend on."""
        state = self._state
        if not state.running:
            await self._replies.background.stop()
        state.next_token = None
        if scores_too:
            state.scored = {}
            state.previews = {}
        await self.fetch()

    async def go_to(self, node: Node, token: int = END) -> None:
        await self.enter_step_mode()
        await self.hold_still()
        if node not in node.siblings:  # an empty stub, which was pruned on pausing
            return
        self._select(node)
        self._state.cursor = Cursor(node, token)
        self._state.fork = None
        await self.fetch()

    def _select(self, node: Node) -> None:
        conversation = self._state.conversation
        shown = conversation.leaf
        conversation.select(node)
        if conversation.leaf is not shown:
            self._replies.tree_changed()

    async def move(self, tokens: int) -> None:
        await self.hold_still()
        await self.go_to(self._state.node, max(0, self._state.index + tokens))

    async def move_to_message(self, offset: int) -> None:
        await self.hold_still()
        path = self._state.conversation.path()
        number = path.index(self._state.node) + offset
        await self.go_to(path[max(0, min(len(path) - 1, number))])

    async def move_to_surprise(self, direction: int) -> None:
        await self.hold_still()
        state = self._state
        steps = state.steps_of(state.node)
        start = state.index
        for distance in range(1, len(steps) + 1):
            index = (start + direction * distance) % len(steps)
            if is_surprising(steps[index]):
                await self.go_to(state.node, index)
                return
        raise UsageError(f"No token of this message was {UNLIKELY}.")

    async def move_to_unsure_word(self) -> None:
        """The least certain one or, from one of them, the next."""
        state = self._state
        await self.enter_step_mode()
        await self.hold_still()
        indices = [word.index for word in state.unsure_words]
        if not indices:
            raise UsageError(f"No word that the model chose for this answer was {UNLIKELY}.")
        here = state.cursor.token
        following = indices.index(here) + 1 if here in indices else 0
        await self.go_to(state.node, indices[following % len(indices)])

    async def flip(self, offset: int, shown: Node | None = None) -> None:
        """Shows a sibling of that message, or of the active fork's."""
        state = self._state
        await self.hold_still()
        self.keep_edits()
        shown = shown or state.active_fork
        if shown is None or shown not in shown.siblings:
            raise UsageError(
                "There is no other branch yet. Pick another token, edit or regenerate."
            )
        siblings = shown.siblings
        chosen = siblings[(siblings.index(shown) + offset) % len(siblings)]
        self._select(chosen)
        await self._settle_on_fork(chosen)

    async def move_to_fork(self, offset: int) -> None:
        state = self._state
        await self.hold_still()
        forks = state.forks
        if not forks:
            raise UsageError("No message has another branch yet.")
        active = state.active_fork
        number = forks.index(active) + offset if active else 0
        await self._settle_on_fork(forks[max(0, min(len(forks) - 1, number))])

    async def _settle_on_fork(self, node: Node) -> None:
        state = self._state
        state.fork = node.parent
        if state.stepping:
            state.cursor = state.cursor._replace(node=node)
            await self.fetch()
        else:
            state.spotlight = Spotlight(node)

    def generated_reply(self) -> Node:
        state = self._state
        if state.node.role != "assistant" or state.node in state.scored:
            raise UsageError(
                f"These tokens were not generated here. Press {state.keymap['edit_here']} to edit "
                "the message."
            )
        return state.node

    def check_local(self) -> None:
        if self._state.engine.ready().spec is None:
            raise UsageError(
                "A server cannot supply this view. Load a model on this machine with "
                f"{self._state.keymap['models']}."
            )

    async def place(self, *, generated: bool = True) -> Place:
        """The cursor's, for a view of it. A reply pauses: the engine does one thing at a time."""
        state = self._state
        keymap = state.keymap
        info = state.engine.ready()
        self.check_local()
        if state.node.parent is None:
            raise UsageError(
                "There is nothing to look at yet. Send a message first, or run `glasschat tour`."
            )
        await self.hold_still()
        node = self.generated_reply() if generated else state.node
        if node.role == "assistant" and knows_tokens(node, info):
            return self._replies.place(node, state.index)
        if generated:
            raise UsageError(
                f"Another model wrote this reply. Press {keymap['type_text']} to type a "
                "continuation."
            )
        return self._replies.place_after(node)
