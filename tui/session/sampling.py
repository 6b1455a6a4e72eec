"""Where many samples are drawn from, and how one of them becomes a branch."""

import re
from dataclasses import replace
from typing import NamedTuple

from glasschat.engine.generation.tally import MOST_SAMPLES
from glasschat.engine.service.requests import Place
from glasschat.tui.conversations.building import WrittenReply
from glasschat.tui.conversations.tree import Node
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.state import State
from glasschat.weights.common.errors import UsageError

USUAL_COUNT = 16
USUAL_TOKENS = 64


class Origin(NamedTuple):
    """All samples share `place.prefix`, which is the start of `reply`."""

    place: Place
    samples: int
    parent: Node
    reply: Node | None


def _parse_size(typed: str) -> tuple[int, int | None]:
    match = re.fullmatch(r"([1-9]\d{0,6})?(?:\s+([1-9]\d{0,5}))?", typed.strip(), re.ASCII)
    if match is None or int(match[1] or 0) > MOST_SAMPLES:
        raise UsageError(
            f"Give how many samples, up to {MOST_SAMPLES:,}, and perhaps how many tokens, as in "
            "/samples 32 8"
        )
    return int(match[1] or USUAL_COUNT), int(match[2]) if match[2] else None


class SampleBrancher:
    def __init__(self, state: State, replies: ReplyWriter, navigator: Navigator) -> None:
        self._state = state
        self._replies = replies
        self._navigator = navigator

    async def origin(self, typed: str) -> Origin:
        """At the cursor in step mode, and otherwise at the start of the last reply."""
        state = self._state
        count, tokens = _parse_size(typed)
        state.engine.ready()
        await self._navigator.hold_still()
        self._navigator.keep_edits()
        node = state.node
        if node.parent is None:
            raise UsageError("There is nothing to answer yet. Send a message first.")
        sampling = state.sampling.seeded()
        sampling = replace(sampling, max_tokens=tokens or min(USUAL_TOKENS, sampling.max_tokens))
        parent = node.parent if node.role == "assistant" else node
        if not (state.stepping and node.role == "assistant" and node.ids and state.index):
            return Origin(self._replies.place_after(parent, sampling), count, parent, None)
        if not await self._replies.reproduces(node, state.index - 1):
            raise UsageError(
                "The loaded model did not write this reply as it is now. Press "
                f"{state.keymap['first_token']} to draw from its start."
            )
        return Origin(self._replies.place(node, state.index, sampling), count, parent, node)

    async def adopt(self, origin: Origin, drawn: WrittenReply) -> None:
        conversation = self._state.conversation
        await self._navigator.leave_step_mode()
        if origin.reply:
            branch = conversation.fork(origin.reply, len(origin.place.prefix))
            self._replies.remember_setup()
        else:
            branch = self._replies.new_reply(origin.parent)
        branch.extend(drawn.steps)
        branch.reason = drawn.reason
        branch.sampling = drawn.sampling
        conversation.touch(branch)
        self._replies.tree_changed(save_now=True)
