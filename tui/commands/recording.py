"""Storing what `generate --save` and `generate -c` write."""

import time
from collections.abc import Sequence
from contextlib import suppress

from glasschat.engine.generation.tally import distinct_answers
from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Prompt, Reason, Step, ends_in_begun_reply
from glasschat.tui.commands.output import notice
from glasschat.tui.commands.replies import ReplyPrinter
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.building import WrittenReply, add_replies, from_messages, from_text
from glasschat.tui.conversations.database import BUSY_SECONDS, StoreError
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.weights.common.errors import UsageError
lazy from glasschat.tui.conversations.store import Store

SAVE_SECONDS = 0.5


def conversation_from(prompt: Prompt, added: Draft) -> Conversation:
    """A new one. `added` is what the command line gave, which `prompt` ends with."""
    if isinstance(prompt, str):
        return from_text(prompt)
    if ends_in_begun_reply(prompt):
        raise UsageError(
            "--save cannot store a reply that was begun in --messages. "
            "Add a message after it, or leave out --save."
        )
    conversation = from_messages(prompt)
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


def _save(store: Store, conversation: Conversation, patience: float) -> bool:
    conversation.follow_branch()
    store.set_patience(patience)
    return store.save(conversation)


def _save_at_last(store: Store, conversation: Conversation) -> None:
    if not _save(store, conversation, BUSY_SECONDS):
        notice("The conversation was deleted meanwhile, so this reply is not stored.")


def store_samples(
    store: Store, conversation: Conversation, info: ModelInfo, samples: Sequence[ReplyPrinter]
) -> None:
    """A branch for each distinct answer. The commonest is the one shown."""
    begun = [sample for sample in samples if sample.steps]
    replies = []
    for answer in distinct_answers([sample.text for sample in begun]):
        sample = begun[answer.samples[0]]
        generation = sample.generation
        replies.append(WrittenReply(sample.steps, generation.reason, generation.sampling))
    if replies:
        add_replies(conversation, info, replies)
        _save_at_last(store, conversation)


class Recording:
    """A reply that is stored as it streams, so that even a killed command keeps most of it."""

    def __init__(
        self, store: Store, conversation: Conversation, info: ModelInfo, sampling: Sampling
    ) -> None:
        self.conversation = conversation
        self._store = store
        self._reply = conversation.add(conversation.leaf, Node.reply_by(info, sampling))
        self._due = 0.0

    def add(self, step: Step) -> None:
        self._reply.extend([step])
        if time.monotonic() >= self._due:
            with suppress(StoreError):  # the last save reports it
                self.conversation.touch(self._reply)
                _save(self._store, self.conversation, patience=0)
            self._due = time.monotonic() + SAVE_SECONDS

    def finish(self, reason: Reason | None) -> None:
        self._reply.reason = reason
        self.conversation.touch(self._reply)
        if self._reply.ids:
            _save_at_last(self._store, self.conversation)
