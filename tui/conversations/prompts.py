"""What was sent before, for the input box to recall."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from glasschat.tui.conversations import codec
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.tree import Conversation

MOST_PROMPTS = 100
LONGEST_PROMPT = 20_000


class SentPrompt(NamedTuple):
    created: float
    conversation: str
    typed: str


def stored_prompts(db: sqlite3.Connection, limit: int) -> list[SentPrompt]:
    """The newest that are worth recalling, oldest first."""
    rows = db.execute(
        """SELECT m.created, conversation, text, attached
        FROM messages m JOIN conversations c ON c.id = m.conversation
        WHERE role = 'user' AND NOT raw AND NOT imported AND kept_for IS NULL
        ORDER BY number DESC"""
    )
    prompts: list[SentPrompt] = []
    different = 0
    for created, conversation, text, attached in rows:
        typed = Draft.from_message(text, codec.stored_parts(attached)).text
        if not _recallable(typed):
            continue
        if not prompts or typed != prompts[-1].typed:
            different += 1
        if different > limit:
            break
        prompts.append(SentPrompt(created, conversation, typed))
    rows.close()
    return prompts[::-1]


def prompts_in(conversation: Conversation) -> Iterator[SentPrompt]:
    if conversation.raw or conversation.imported:
        return
    for node in conversation.walk():
        if node.role == "user" and _recallable(node.typed):
            yield SentPrompt(node.created, conversation.id, node.typed)


def _recallable(typed: str) -> bool:
    return 0 < len(typed) < LONGEST_PROMPT


def without_repeats(prompts: Iterable[SentPrompt]) -> list[str]:
    return [typed for typed, _ in groupby(prompt.typed for prompt in prompts)]
