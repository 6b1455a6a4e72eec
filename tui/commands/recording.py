"""Storing what `generate --save` and `generate -c` write."""

import time
from contextlib import suppress

from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Prompt, Reason, Step, ends_in_begun_reply
from glasschat.tui.commands.output import notice
from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.database import BUSY_SECONDS, StoreError
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.weights.common.errors import UsageError
lazy from glasschat.tui.conversations.store import Store

SAVE_SECONDS = 0.5


def conversation_from(prompt: Prompt, added: Draft) -> Conversation:
    """A new one. `added` is what the command line gave, which `prompt` ends with."""
    if isinstance(prompt, str):
        conversation = Conversation(raw=True)
        conversation.add(conversation.root, Node("user", prompt))
        return conversation
    if ends_in_begun_reply(prompt):
        raise UsageError(
            "--save cannot store a reply that was begun in --messages. "
            "Add a message after it, or leave out --save."
        )
    conversation = exchange.from_messages(list(prompt))
    conversation.leaf.attached = added.parts
    return conversation


def add_input(conversation: Conversation, added: Draft) -> None:
    """A chat gets one more message, and a raw text grows at its end."""
    if not conversation.raw:
        if added.message:
            conversation.add(conversation.leaf, Node("user", added.message, attached=added.parts))
        elif conversation.leaf.role not in ("user", "tool"):
            raise UsageError("There is nothing to answer. Give -c the next message.")
        return
    text = (conversation.document or conversation.branch_text()) + added.message
    if text != conversation.prompt(conversation.leaf, ""):
        conversation.add(conversation.root, Node("user", text))


class Recording:
    """A reply that is stored as it streams, so that even a killed command keeps most of it."""

    def __init__(
        self, store: Store, conversation: Conversation, info: ModelInfo, sampling: Sampling
    ) -> None:
        self.conversation = conversation
        self._store = store
        reply = Node("assistant", model=info.label, vocabulary=info.vocabulary, sampling=sampling)
        self._reply = conversation.add(conversation.leaf, reply)
        self._due = 0.0

    def add(self, step: Step) -> None:
        self._reply.extend([step])
        if time.monotonic() >= self._due:
            with suppress(StoreError):  # the last save reports it
                self._save(patience=0)
            self._due = time.monotonic() + SAVE_SECONDS

    def finish(self, reason: Reason | None) -> None:
        self._reply.reason = reason
        if self._reply.ids and not self._save(BUSY_SECONDS):
            notice("The conversation was deleted meanwhile, so this reply is not stored.")

    def _save(self, patience: float) -> bool:
        conversation = self.conversation
        conversation.touch(self._reply)
        if conversation.raw:
            conversation.document = conversation.branch_text()
        self._store.set_patience(patience)
        return self._store.save(conversation)
