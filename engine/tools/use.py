"""One reply's dealings with tools: what it may call, and the grammar that holds it to that."""

import json
from typing import NamedTuple

from glasschat.engine.sampling.grammar import Grammar
from glasschat.engine.sampling.settings import Sampling, SettingError
from glasschat.engine.steps import ToolCall
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.tools.definitions import Tool, ToolChoice
from glasschat.engine.tools.formats import CallFormat
from glasschat.engine.tools.lark import Lark
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.sampling.constraint import Constraint


class ToolUse(NamedTuple):
    format: CallFormat
    tools: dict[str, Tool]
    choice: ToolChoice
    answer_opening: str = ""  # goes before a reply that is neither a thought nor a call

    def read(self, text: str) -> tuple[str, list[ToolCall]]:
        rest, calls = self.format.read(text, self.tools)
        return rest, calls if self.choice.parallel else calls[:1]

    def _allowed(self) -> list[Tool]:
        for name in set(self.choice.only) - self.tools.keys():
            raise UsageError(
                f"No tool is named {name!r:.60}. Choose from {', '.join(self.tools):.300}."
            )
        return [self.tools[name] for name in self.choice.only or self.tools]

    def grammar(self, tokenizer: Tokenizer, sampling: Sampling) -> Grammar | None:
        """None where the reply is free."""
        if sampling.regex is not None:
            raise SettingError("regex", "A regex leaves no way to call a tool. Give only one.")
        allowed = self._allowed()
        from_the_start = self.choice.required or sampling.json_schema is not None
        if not (from_the_start or self.choice.only or any(tool.strict for tool in allowed)):
            return None
        lark = Lark(tokenizer)
        calls = self.format.grammar(lark, allowed, parallel=self.choice.parallel)
        if not from_the_start:
            return Grammar(lark.source(calls), self._trigger(tokenizer))
        if sampling.json_schema is not None and not self.choice.required:
            Constraint("json_schema", sampling.json_schema, tokenizer)  # refuses a bad one
            answer = lark.json(json.loads(sampling.json_schema))
            calls = f"{calls} | {lark.literal(self.answer_opening)} {answer}"
        return Grammar(lark.source(calls))

    def _trigger(self, tokenizer: Tokenizer) -> int:
        ids = tokenizer.continuation(self.format.marker, controls=True)
        if len(ids) != 1 or self.format.bare or self.format.other_markers:
            raise UsageError(
                "No one token begins this model's calls, so only a required call can be held to "
                "its schema or to some of the tools. Require a call, or leave out strict."
            )
        return ids[0]
