"""Turns what has been written into messages, and asks for their replies."""

from glasschat.engine.steps import check_text
from glasschat.engine.text.notices import control_token_notice
from glasschat.engine.text.thought_split import says_the_same
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.tree import Node
from glasschat.tui.session import document
from glasschat.tui.session.composition import Outgoing
from glasschat.tui.session.drafting import Drafter
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.state import Cursor, Mode, State
from glasschat.tui.session.storage import Storage
from glasschat.weights.common.errors import GlasschatError, UsageError


class Sender:
    def __init__(
        self,
        state: State,
        storage: Storage,
        replies: ReplyWriter,
        navigator: Navigator,
        drafter: Drafter,
    ) -> None:
        self._state = state
        self._storage = storage
        self._replies = replies
        self._navigator = navigator
        self._drafter = drafter

    @property
    def has_something(self) -> bool:
        typed = self._state.composition.draft.message.strip()
        return bool(typed) or document.is_edited(self._state.conversation)

    async def send(self, *, paused: bool = False) -> None:
        """What is in the box. It waits its turn if a reply is running, or the model is loading."""
        state = self._state
        composition = state.composition
        outgoing = Outgoing(composition.draft, paused, composition.replaces)
        if not state.conversation.raw and not outgoing.draft.message.strip():
            raise UsageError("The message is empty. Type something first.")
        if state.writing and not outgoing.draft.message:
            return
        check_text(outgoing.draft.message)
        if not state.engine.loading:
            state.engine.ready()
        if outgoing.replaces:  # an edit makes the reply that is running beside the point
            await self._replies.stop()
        composition.finish()
        await self._enqueue(outgoing)

    async def _enqueue(self, outgoing: Outgoing) -> None:
        self._state.composition.queued.append(outgoing)
        self._replies.store_unsent()
        await self._navigator.leave_step_mode()
        await self.send_next()

    async def send_next(self) -> None:
        """The oldest queued message, if its turn has come. If it fails, all go back to the box."""
        state = self._state
        queued = state.composition.queued
        if not queued or state.writing or state.engine.loading:
            return
        try:
            state.engine.ready()
            draft = queued[0].draft
            attachments = [await self._drafter.counted(a) for a in draft.attachments]
            outgoing = queued[0]._replace(draft=Draft(draft.text, tuple(attachments)))
            await self._navigator.leave_step_mode()
            await self._begin(outgoing)
        except BaseException:
            await self._replies.stop()
            raise

    async def _begin(self, outgoing: Outgoing) -> None:
        conversation = self._state.conversation
        edited = outgoing.replaces
        parent = edited.parent if edited and edited.parent else conversation.leaf
        self._storage.release_steps(conversation)
        if conversation.raw:
            await self._continue_document(outgoing)
        elif edited and edited.role == "assistant":
            await self._dictate(outgoing, parent)
        else:
            tools = edited.tools if edited else ""
            draft = outgoing.as_sent
            message = Node("user", draft.message, attached=draft.parts, tools=tools)
            await self._answer(outgoing, parent, message)

    def _dequeue(self, outgoing: Outgoing) -> None:
        """Only once its text is in the tree, so that it is always in one place or the other."""
        state = self._state
        del state.composition.queued[0]
        if outgoing.paused:
            state.mode = Mode.STEPPING
            state.composition.unqueue()
        self._replies.store_unsent()
        self._replies.tree_changed(save_now=True)

    def _take_back(self, outgoing: Outgoing) -> None:
        self._state.mode = Mode.TYPING
        self._state.cursor = Cursor()
        self._state.composition.take_back(outgoing)
        self._replies.store_unsent()

    async def _answer(self, outgoing: Outgoing, parent: Node, message: Node) -> None:
        """If no reply can begin, a chat's message goes back to the box."""
        conversation = self._state.conversation
        shown_before = conversation.leaf
        reply = self._replies.new_reply(conversation.add(parent, message))
        self._dequeue(outgoing)

        async def answer() -> None:
            try:
                await self._replies.write(reply, count=0 if outgoing.paused else None)
            except GlasschatError:
                if not reply.ids and not conversation.raw:
                    conversation.remove(reply)
                    conversation.remove(message)
                    conversation.select(shown_before)
                    self._state.composition.unqueue()  # first, since they were written later
                    self._take_back(outgoing)
                    self._replies.tree_changed()
                raise

        if outgoing.paused:
            await self._replies.background.start(answer)
        else:
            await self._replies.run(reply, answer)

    async def _dictate(self, outgoing: Outgoing, parent: Node) -> None:
        """A reply in the user's own words, scored token by token and open to be continued."""
        text = outgoing.draft.message
        reply = self._replies.new_reply(parent)
        self._dequeue(outgoing)

        async def write() -> None:
            try:
                await self._replies.write(reply, (text,), count=0)
            finally:
                if not says_the_same(reply.text, text):
                    self._take_back(outgoing)

        await self._replies.run(reply, write)

    async def _continue_document(self, outgoing: Outgoing) -> None:
        state = self._state
        conversation = state.conversation
        before, rest = document.split_at_caret(state)
        text = before + outgoing.as_sent.message
        if not text:
            raise UsageError("There is no text before the cursor to continue. Type some.")
        check_text(text)
        if notice := control_token_notice(text, state.engine.ready().controls):
            state.notifier.say(notice)
        leaf = conversation.leaf
        as_it_was = text == conversation.prompt(leaf, "") and not document.is_edited(conversation)
        if not (as_it_was and text == before and state.can_grow(leaf)):
            await self._answer(outgoing, conversation.root, Node("user", text, rest=rest))
            return
        self._dequeue(outgoing)
        if outgoing.paused:
            await self._navigator.fetch()
        else:
            await self._replies.run(leaf, lambda: self._replies.resume(leaf))

    async def continue_reply(self) -> None:
        state = self._state
        leaf = state.conversation.leaf
        if state.writing:
            return
        if state.conversation.raw and not state.stepping:
            await self._enqueue(Outgoing(Draft()))
            return
        if leaf.parent is None or (
            leaf.role == "assistant" and leaf.reason not in (None, "length")
        ):
            raise UsageError("There is no stopped reply to continue.")
        state.engine.ready()
        await self._navigator.leave_step_mode()
        leaf = state.conversation.leaf
        if leaf.role == "assistant":
            await self._replies.run(leaf, lambda: self._replies.resume(leaf))
        else:
            await self._write_new_reply(leaf)

    async def regenerate(self) -> None:
        state = self._state
        state.engine.ready()
        await self._replies.stop()
        self._navigator.keep_edits()
        node = state.node
        if node.parent is None:
            raise UsageError("There is no reply to regenerate yet.")
        await self._navigator.leave_step_mode()
        await self._write_new_reply(node.parent if node.role == "assistant" else node)

    async def _write_new_reply(self, parent: Node) -> None:
        reply = self._replies.new_reply(parent)
        await self._replies.run(reply, lambda: self._replies.write(reply))
