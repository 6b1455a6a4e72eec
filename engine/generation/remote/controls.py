"""Keeps a control token's spelling in a message from being read as that token by a server.

A server tokenizes the whole prompt at once, so the spelling is broken with an invisible character.
"""

import re
from collections.abc import Sequence
from functools import cache

from glasschat.engine.generation.remote.servers.base import Server
from glasschat.engine.steps import Message

WORD_JOINER = "\u2060"
# No server lists its control tokens, so they are known by how the families spell them.
SPELLING = re.compile(
    r"<\|[\w-]{1,40}\|?>|<[\w-]{1,40}\|>|<｜[\w▁]{1,40}｜>|<(?:start|end)_of_\w{1,20}>"
    r"|</?s>|<[be]os>|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_RESULTS)\]"
)
MOST_ASKED = 32  # different spellings; any further one is taken for a control token


def as_plain_text(messages: Sequence[Message], server: Server) -> list[Message]:
    if not server.reads_controls_in_messages:
        return list(messages)

    @cache
    def is_control(spelling: str) -> bool:
        if not server.counts_tokens or is_control.cache_info().currsize >= MOST_ASKED:
            return True
        return server.count(spelling) == 1

    def broken(match: re.Match[str]) -> str:
        spelling = match[0]
        return spelling[0] + WORD_JOINER + spelling[1:] if is_control(spelling) else spelling

    def plain(text: str) -> str:
        return SPELLING.sub(broken, text)

    return [
        message._replace(
            content=plain(message.content),
            reasoning=plain(message.reasoning),
            tool_calls=tuple(c._replace(arguments=plain(c.arguments)) for c in message.tool_calls),
            tools=plain(message.tools),
        )
        for message in messages
    ]
