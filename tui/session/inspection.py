"""Gathers what the inspector is given to look at."""

from typing import NamedTuple

from glasschat.engine.service.requests import Place, ReadContext
from glasschat.engine.steps import Step, Token
from glasschat.tui.conversations.tree import Node
from glasschat.tui.session import document
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter, knows_tokens
from glasschat.tui.session.state import State

SHOWN_AFTER_CARET = 400  # characters


class Passage(NamedTuple):
    tokens: list[Token]
    position: int  # of the last token read; the one after it is the one to be explained
    steps: dict[int, Step]  # by the position of the token that each one chose
    against: int | None = None


async def passage_at_cursor(state: State, replies: ReplyWriter, navigator: Navigator) -> Passage:
    if _is_about_typed_text(state):
        navigator.check_local()
        await navigator.hold_still()
        return await _passage_at_caret(state)
    place = await navigator.place(generated=False)
    node = state.node
    generated = bool(node.ids) and knows_tokens(node, state.engine.ready())
    if node.role == "assistant" and (generated or not node.text):
        passage = await _passage_in_reply(state, replies, node)
    else:
        tokens = await state.engine.ask(ReadContext(place))
        steps = state.steps_of(node)
        seen = steps[state.index].context_tokens if steps and not node.ids else len(tokens)
        passage = Passage(tokens, max(0, seen - 1), {})
    step = state.step
    candidate = state.candidate
    same_ids = generated or not node.ids
    if state.stepping and same_ids and step and candidate and candidate.id != step.id:
        return passage._replace(against=candidate.id)
    return passage


def _is_about_typed_text(state: State) -> bool:
    """In raw mode, unless the caret is just where a reply has left it."""
    conversation = state.conversation
    if not conversation.raw or state.stepping or state.writing:
        return False
    before, _ = document.split_at_caret(state)
    typed = state.composition.draft.message
    after_reply = conversation.leaf.ids and before == conversation.prompt(conversation.leaf, "")
    return bool(typed or (conversation.document and not after_reply))


async def _passage_at_caret(state: State) -> Passage:
    """The token that the caret is on, or else the one that would come next."""
    before, rest = document.split_at_caret(state)
    rest = rest[:SHOWN_AFTER_CARET]
    text = before + state.composition.draft.message + rest
    tokens = await state.engine.ask(ReadContext(Place(text, state.prompt_settings)))
    position = len(tokens) - 1
    behind = len(rest.encode())
    while behind > 0 and position:
        behind -= len(tokens[position].piece)
        position -= 1
    return Passage(tokens, position, {})


async def _passage_in_reply(state: State, replies: ReplyWriter, node: Node) -> Passage:
    steps = state.steps_of(node)
    index = state.index
    if not state.stepping:  # the last word says more than the end token
        index = max(0, len(steps) - (2 if node.reason == "eos" else 1))
    # The context is the one in which that token was chosen, whatever was cut later.
    tokens = await state.engine.ask(ReadContext(replies.place(node, index)))
    position = len(tokens) - 1
    start = len(tokens) - index
    nearest = min(index, len(steps) - 1)
    later = [step for step in steps[index:] if step.dropped == steps[nearest].dropped]
    tokens += [step.token() for step in later]
    length = index + len(later)
    by_position = {start + number: step for number, step in enumerate(steps[:length])}
    if steps and not await replies.reproduces(node, nearest):
        by_position = {}  # another model's draws do not belong beside this one's odds
    if state.next_token and state.next_token[:2] == (node, length):
        by_position[len(tokens)] = state.next_token.step
    return Passage(tokens, position, by_position)


async def passage_of(state: State, sentence: str) -> Passage:
    """With no step drawn after it, every view explains the model's favourite."""
    tokens = await state.engine.ask(ReadContext(Place(sentence, state.sampling.seeded())))
    return Passage(tokens, len(tokens) - 1, {})
