"""Gathers what the inspector is given to look at."""

from typing import NamedTuple

from glasschat.engine.service.requests import Place, ReadContext, Upcoming, Write
from glasschat.engine.steps import Step, Token
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter, knows_tokens
from glasschat.tui.session.state import State


class Passage(NamedTuple):
    tokens: list[Token]
    position: int
    steps: dict[int, Step]  # by the position of the token that each one chose


async def passage_at_cursor(state: State, replies: ReplyWriter, navigator: Navigator) -> Passage:
    engine = state.engine
    place = await navigator.place(generated=False)
    node = state.node
    index = state.index
    steps = state.steps_of(node)
    generated = bool(node.ids) and knows_tokens(node, engine.ready())
    if node.role != "assistant" or (node.text and not generated):
        tokens = await engine.ask(ReadContext(place))
        position = steps[index].context_tokens if steps and not node.ids else len(tokens) - 1
        return Passage(tokens, position, {})

    # The context is the one in which the next token was chosen, whatever was cut later.
    following = min(index + 1, state.last_index(node))
    tokens = await engine.ask(ReadContext(replies.place(node, following)))
    start = len(tokens) - following
    nearest = min(following, len(steps) - 1)
    cut = steps[nearest].dropped if steps else 0
    later = [step for step in steps[following:] if step.dropped == cut]
    tokens += [step.token() for step in later]
    length = following + len(later)
    by_position = {start + number: step for number, step in enumerate(steps[:length])}
    if steps and not await replies.reproduces(node, nearest):
        by_position = {}  # another model's draws do not belong beside this one's odds
    if state.next_token and state.next_token[:2] == (node, length):
        by_position[len(tokens)] = state.next_token.step
    if not state.stepping and node.reason == "eos":
        index -= 1  # the last word says more than the end token
    return Passage(tokens, max(0, min(start + index, len(tokens) - 1)), by_position)


async def passage_of(state: State, sentence: str) -> Passage:
    place = Place(sentence, state.sampling.seeded())
    tokens = await state.engine.ask(ReadContext(place))
    event = await state.engine.ask(Write(place, count=0))
    steps = {len(tokens): event.step} if isinstance(event, Upcoming) else {}
    return Passage(tokens, len(tokens) - 1, steps)
