"""From messages to token ids."""

import re
import secrets
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from glasschat.engine.steps import Message
from glasschat.engine.text.template import ChatTemplate
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.errors import CheckpointError


class ChatEncoder:
    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer) -> None:
        self._template, self._tokenizer = template, tokenizer
        self._controls = sorted(tokenizer.controls, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, self._controls)) or "(?!)")
        self._mark = f"{secrets.randbits(96):x}"
        self._disguise = re.compile(rf"{self._mark}c(\d+)c")
        self._encode = lru_cache(maxsize=256)(self._encode_rendered)

    def encode(self, messages: Sequence[Message], think: bool | None = None) -> list[int]:
        ends = self._tokenizer.end_ids  # the template writes a turn's end itself
        messages = [
            m._replace(ids=m.ids[:-1]) if m.ids and m.ids[-1] in ends else m for m in messages
        ]
        # A control token's spelling inside a message goes through the template in disguise.
        turns = [(m.role, self._control.sub(self._disguised, m.content)) for m in messages]
        rendered = self._template.render(turns, think)
        ids, cursor = [], 0
        for start, reply in self._find_replies(messages, turns, rendered, think):
            ids += [*self._encode(rendered[cursor:start]), *reply.ids]
            cursor = start + len(reply.content)
        ids += self._encode(rendered[cursor:])
        if not ids:
            raise CheckpointError(
                "The model's chat template gave no text. Give another with --chat-template."
            )
        return ids

    def _disguised(self, match: re.Match[str]) -> str:
        return f"{self._mark}c{self._controls.index(match[0])}c"

    def _encode_rendered(self, text: str) -> tuple[int, ...]:
        tokenizer = self._tokenizer
        ids = tokenizer.encode(text, controls=True)
        if self._mark not in text:
            return tuple(ids)
        result: list[int] = []
        stretches = (stretch for stretch in self._control.split(text) if self._mark in stretch)
        for is_control, group in groupby(ids, tokenizer.control_ids.__contains__):
            run = list(group)
            if not is_control and self._mark in tokenizer.decode(run):
                run = tokenizer.encode(
                    self._disguise.sub(lambda m: self._controls[int(m[1])], next(stretches))
                )
            result += run
        return tuple(result)

    def _find_replies(
        self,
        messages: Sequence[Message],
        turns: list[tuple[str, str]],
        rendered: str,
        think: bool | None,
    ) -> list[tuple[int, Message]]:
        """Where each generated reply stands in `rendered`, if the template left its text alone."""
        kept = {n for n, message in enumerate(messages) if self._ids_hold(message, turns[n][1])}
        if not kept:
            return []
        marked = [
            (role, f"{self._mark}r{n}r" if n in kept else text)
            for n, (role, text) in enumerate(turns)
        ]
        parts = re.split(rf"{self._mark}r(\d+)r", self._template.render(marked, think))
        found, cursor = [], 0
        for before, number in zip(parts[::2], parts[1::2], strict=False):
            reply = messages[int(number)]
            if (start := rendered.find(before + reply.content, cursor)) >= 0:
                found.append((start + len(before), reply))
                cursor = start + len(before) + len(reply.content)
        return found

    def _ids_hold(self, message: Message, disguised: str) -> bool:
        tokenizer, text = self._tokenizer, message.content
        if not message.ids or not text or text != disguised or max(message.ids) >= tokenizer.size:
            return False
        return tokenizer.decode(message.ids) in (text, " " * tokenizer.adds_space + text)
