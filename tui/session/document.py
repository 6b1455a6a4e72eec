"""Raw mode's text. It follows the shown branch, and edits become a branch before it moves on."""

from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.tui.session.state import State


def end_of(text: str) -> tuple[int, int]:
    return text.count("\n"), len(text) - text.rfind("\n") - 1


def is_edited(conversation: Conversation) -> bool:
    return conversation.raw and conversation.document != conversation.branch_text()


def offset_of(location: tuple[int, int], text: str) -> int:
    row, column = location
    return sum(len(line) + 1 for line in text.split("\n", row)[:row]) + column


def split_at_caret(state: State) -> tuple[str, str]:
    text = state.conversation.document
    offset = offset_of(state.caret, text)
    return text[:offset], text[offset:]


def keep_edits(state: State) -> None:
    conversation = state.conversation
    if is_edited(conversation) and conversation.document:
        conversation.add(conversation.root, Node("user", conversation.document))
        state.fork = None


def follow_branch(state: State) -> None:
    """The caret goes to where the reply has got to."""
    conversation = state.conversation
    if is_edited(conversation):
        conversation.follow_branch()
        state.caret = end_of("".join(node.text for node in conversation.path()))
