"""A constraint that no setting describes, such as a call of a tool."""

from typing import NamedTuple

# One space after a comma or colon, and no other: free whitespace lets a model stall for ever.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammar(NamedTuple):
    source: str  # in llguidance's dialect of Lark
    # The reply is free until it has this token, where the grammar begins.
    trigger: int | None = None
