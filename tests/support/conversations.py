"""Conversations built by hand, with no model."""

import io
from contextlib import closing, suppress

from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Candidate, Draw, Step
from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.importing import import_stream
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.weights.common.errors import UsageError
from tests.support.waiting import HANG_SECONDS


def steps_of(text):
    steps = []
    for number, word in enumerate(text.split()):
        chosen = Candidate(number, f" {word}".encode(), -0.1 * number, 1, 0.5)
        other = Candidate(9999, b"\xe2\n", -7.3, 2, None, "top-k")
        steps.append(Step(chosen, (chosen, other), draw=Draw(0.1, 0.0, 0.5), text=f" {word}"))
    return steps


def exchange_of(prompt="hello", answer="good day", **fields):
    conversation = Conversation(**fields)
    reply = Node("assistant", model="tiny", vocabulary="v", sampling=Sampling(seed=1))
    reply.extend(steps_of(answer))
    conversation.add(conversation.add(conversation.root, Node("user", prompt)), reply)
    return conversation


def grow(conversation, text):
    conversation.leaf.extend(steps_of(text))
    conversation.touch(conversation.leaf)


def last_saved():
    """What another program would find in the store now. It is empty before the first save."""
    with closing(Store(store_path(), HANG_SECONDS)) as store, suppress(UsageError):
        return store.load("last")
    return Conversation()


def reimported(conversation):
    stream = io.BytesIO(exchange.to_json(conversation).encode())
    return import_stream(stream, "export.json")[0]
