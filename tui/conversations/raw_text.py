"""What a reader is shown of a conversation. A raw text may have been edited since its replies."""

from glasschat.tui.conversations.tree import Conversation, Node


def readable_messages(conversation: Conversation) -> list[Node]:
    """The current branch. For a raw text: its replies that are still there, and all between."""
    if not conversation.raw:
        return conversation.shown()
    document = conversation.document or conversation.branch_text()
    pieces = []
    done = 0
    expected = 0
    for node in conversation.path():
        start = _find(document, node.text, done, expected) if node.role == "assistant" else None
        if start is None:
            expected += len(node.text)
            continue
        pieces += [Node("user", document[done:start]), node]
        done = expected = start + len(node.text)
    pieces.append(Node("user", document[done:]))
    return [piece for piece in pieces if piece.text]


def _find(document: str, reply: str, earliest: int, expected: int) -> int | None:
    """Where it was written, or else the only place that it can have moved to."""
    if not reply:
        return None
    if document.startswith(reply, expected):
        return expected
    return document.index(reply, earliest) if document.count(reply, earliest) == 1 else None
