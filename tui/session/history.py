"""Renames and deletes stored conversations, of which one may be open."""

from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.session.composition import Composition
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.state import State
from glasschat.tui.session.storage import Storage
from glasschat.tui.session.switching import ConversationSwitcher


class HistoryEditor:
    def __init__(
        self, state: State, storage: Storage, replies: ReplyWriter, switcher: ConversationSwitcher
    ) -> None:
        self._state = state
        self._storage = storage
        self._replies = replies
        self._switcher = switcher

    async def rename(self, conversation_id: str, title: str) -> None:
        await self._storage.rename(conversation_id, title)
        if conversation_id == self._state.conversation.id:
            self._state.conversation.title = title

    async def delete(self, conversation_id: str) -> Conversation:
        """Returns a copy, with which to undo it."""
        is_open = conversation_id == self._state.conversation.id
        if is_open:
            await self._replies.stop()
        copy = await self._storage.delete(conversation_id)
        if is_open:
            self._state.composition = Composition(Draft())
            await self._switcher.start_afresh()
        return copy

    def restore(self, copy: Conversation) -> None:
        self._storage.note(copy, now=True)

    async def deleted_elsewhere(self, conversation: Conversation) -> None:
        """A message that was sent too late to be stored goes back to the box."""
        if conversation is not self._state.conversation:
            return
        await self._switcher.start_afresh()
        for node in reversed(conversation.path()):
            too_late = node.ours and node.created > conversation.updated
            if too_late and node.role == "user" and not conversation.raw:
                self._state.composition.give_back(Draft.from_message(node.text, node.attached))
        self._replies.store_unsent()
        self._state.notifier.say("That conversation was deleted outside this window.")
