"""Exports that have been changed on their way back."""

import io
import json
from functools import reduce
from operator import getitem

import pytest

from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.importing import import_stream
from glasschat.weights.common.errors import UsageError
from tests.support.conversations import exchange_of

STEP = ("messages", 1, "steps", 0)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("title",), 7),
        (("draft",), "half a character: \ud83d"),
        (("updated",), 1e30),
        (("messages", 1, "parent"), -1),
        (("messages", 1, "reply", "dropped"), None),
        ((*STEP, 0, 0, 0), 2**32),
        ((*STEP, 1, 1, 2), float("nan")),
        ((*STEP, 7), ["text"]),
    ],
)
def test_a_damaged_export_is_refused_with_the_place_of_the_fault(place, value):
    export = json.loads(exchange.to_json(exchange_of()))
    reduce(getitem, place[:-1], export)[place[-1]] = value
    with pytest.raises(UsageError, match=r"chat\.json is damaged") as refusal:
        import_stream(io.BytesIO(json.dumps(export).encode()), "chat.json")
    assert ".".join(map(str, place)) + ": " in str(refusal.value)
