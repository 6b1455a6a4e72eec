"""What a save has to write, copied so that another thread can write it while the tree changes."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from glasschat.engine.steps import Step
from glasschat.tui.conversations.tree import Conversation, Header, Node


@dataclass(frozen=True)
class Changes:
    """The difference between a conversation in memory and what it last read or wrote."""

    id: str
    writer: str
    created: float
    updated: float
    before: Header | None  # None: it has never been stored
    header: Header
    nodes: dict[Node, Node]  # each changed message, and a copy of it
    touches: dict[Node, object]
    removed: list[Node]


def has_changes(conversation: Conversation) -> bool:
    if conversation.stored is None:
        return not conversation.is_empty
    if conversation.removed or any(node.parent for node in conversation.changed):
        return True
    stored = conversation.stored
    if stored.follows_branch:
        stored = stored._replace(document="")
    return conversation.header() != stored


def capture(conversation: Conversation) -> Changes:
    """The conversation is left as it is, so a save that fails loses nothing."""
    known = conversation.stored is not None
    nodes = conversation.changed if known else conversation.walk()
    return Changes(
        id=conversation.id,
        writer=conversation.writer,
        created=conversation.created,
        updated=time.time() if known else conversation.updated,
        before=conversation.stored,
        header=conversation.header(),
        nodes={node: _frozen(node) for node in nodes if node.parent},
        touches=dict(conversation.changed),
        removed=list(conversation.removed),
    )


def _frozen(node: Node) -> Node:
    frozen = copy.copy(node)
    frozen.ids = list(node.ids)
    frozen.held_steps = list(node.steps) if node.saved_steps < len(node.ids) else []
    return frozen


def confirm(
    conversation: Conversation, changes: Changes, read_steps: Callable[[str], list[Step]]
) -> None:
    """`changes` have been written. What has happened since they were captured is still to save."""
    conversation.stored = changes.header
    conversation.updated = changes.updated
    for node, written in changes.nodes.items():
        node.saved_steps = len(written.ids)
        node.origin = None
        node.fetch_steps = partial(read_steps, node.id)
    for node, touch in changes.touches.items():
        if conversation.changed.get(node) is touch:
            del conversation.changed[node]
    del conversation.removed[: len(changes.removed)]
