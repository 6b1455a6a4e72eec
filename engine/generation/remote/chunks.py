"""What a server's stream says, in one shape for all servers."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

# "length": the request's own limit. "window": the server's context window.
type Finish = Literal["stop", "length", "window"]
NO_ODDS = -9999  # OpenAI and vLLM write it for a token whose odds they do not give


class Entry(NamedTuple):
    """A token with its odds, and the favourites that it was drawn among."""

    piece: bytes
    logprob: float
    id: int | None = None
    top: tuple[Entry, ...] = ()


class Chunk(NamedTuple):
    text: str = ""
    thought: str = ""
    entries: tuple[Entry, ...] = ()
    finish: Finish | None = None
    unlisted: int = 0  # how many more tokens it stands for than it has entries


def read_entries(logprobs: Iterable[Mapping[str, Any]] | None) -> tuple[Entry, ...]:
    """From a list in the shape of OpenAI's `logprobs.content`."""
    stated = (item for item in logprobs or () if item["logprob"] not in (None, NO_ODDS))
    return tuple(_read_entry(item) for item in stated)


def _read_entry(item: Mapping[str, Any]) -> Entry:
    spelled = item.get("bytes")
    piece = item["token"].encode() if spelled is None else bytes(list(spelled))
    known = item.get("id")
    return Entry(
        piece,
        float(item["logprob"]),
        known if isinstance(known, int) and known >= 0 else None,
        read_entries(item.get("top_logprobs")),
    )
