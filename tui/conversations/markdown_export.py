"""A conversation's current branch as Markdown, which no viewer runs or fetches anything from."""

from glasschat.engine.text.thought_split import thought_and_answer
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.tui.text import call_label, speaker
lazy from glasschat.tui.markup.inert import code_block, folded, inert, literal


def _message(node: Node) -> list[str]:
    parts = [f"## {literal(speaker(node.role, node.name))}"]
    if node.role == "tool":
        return [*parts, code_block(node.text)]
    if node.role != "assistant":
        return [*parts, inert(node.text)]
    thought, answer = thought_and_answer(node.text, node.reasoning)
    if thought:
        parts.append(folded("Thinking", thought))
    return [*parts, inert(answer), *(literal(call_label(call)) for call in node.tool_calls)]


def to_markdown(conversation: Conversation) -> str:
    parts = [f"# {literal(conversation.label)}"]
    if conversation.raw:
        parts.append(code_block(conversation.document or conversation.branch_text()))
    else:
        parts += (part for node in conversation.shown() for part in _message(node))
    return "\n\n".join(filter(None, parts)) + "\n"
