"""Gives a template the thought of an earlier reply in the way that it expects."""

from collections.abc import Callable

from glasschat.engine.chat.turns import Turn
from glasschat.engine.text.markers import TAGS, Markers
from glasschat.engine.text.messages import REASONING_KEYS
from glasschat.engine.text.thought_split import Thought, find_thought


def marked_turn(turn: Turn, markers: Markers, spelled: Callable[[], str], *, begun: bool) -> Turn:
    """`spelled` gives what the reply's own tokens spell. A `begun` reply is to be continued."""
    if markers == TAGS or turn["role"] != "assistant":
        return turn
    content = turn["content"] or ""
    if "reasoning" in turn:
        if not markers.chunked:
            return turn
        found = Thought(turn["reasoning"], content, closed=True)
        return turn | {"content": _with_markers(found, markers, begun=begun)}
    if (inside := find_thought(content)) is None:
        return turn
    if markers.apart and not begun:
        thought = inside.thought.strip("\n")
        fields = dict.fromkeys(REASONING_KEYS, thought) if thought else {}
        return turn | fields | {"content": inside.answer.lstrip("\n")}
    text = _with_markers(inside, markers, begun=begun)
    # The tags do not keep the white space around a marker, but the tokens do.
    written = spelled()
    same_words = "".join(written.split()) == "".join(text.split())
    return turn | {"content": written if same_words else text}


def _with_markers(found: Thought, markers: Markers, *, begun: bool) -> str:
    text = markers.opening + found.thought
    if not found.closed:
        return text
    if markers.answer_closing and found.answer.rstrip().endswith(markers.answer_closing):
        return f"{text}{TAGS.closing}{found.answer}"  # it came with the model's markers
    return text + markers.closing + found.answer + ("" if begun else markers.answer_closing)
