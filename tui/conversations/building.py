"""Conversations made of a prompt and its replies, outside the app."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Message, Reason, Step
from glasschat.tui.conversations.tree import Conversation, Node


class WrittenReply(NamedTuple):
    steps: Sequence[Step]
    reason: Reason | None
    sampling: Sampling  # with its own seed


def from_text(text: str) -> Conversation:
    conversation = Conversation(raw=True, document=text)
    conversation.add(conversation.root, Node("user", text))
    return conversation


def from_messages(messages: Sequence[Message]) -> Conversation:
    conversation = Conversation()
    if len(messages) > 1 and messages[0] == Message("system", messages[0].content):
        conversation.system = messages[0].content
        messages = messages[1:]
    parent = conversation.root
    for message in messages:
        parent = parent.adopt(Node.holding(message), selected=True)
    return conversation


def add_replies(
    conversation: Conversation, info: ModelInfo, replies: Iterable[WrittenReply]
) -> None:
    """A branch for each, after the last message. The first is the one shown."""
    parent = conversation.leaf
    for steps, reason, sampling in replies:
        reply = conversation.add(parent, Node.reply_by(info, sampling))
        reply.extend(steps)
        reply.reason = reason
    if parent.children:
        conversation.select(parent.children[0])
    conversation.follow_branch()
