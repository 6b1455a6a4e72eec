"""Text from tokens' bytes as they come: whole characters only, and no part of a stop string."""

import codecs
from collections.abc import Sequence


class TextStream:
    def __init__(self, stops: Sequence[str] = (), *, drop_first_space: bool = False) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stops, self._drop_space = stops, drop_first_space
        self._held = ""
        self.stopped = False

    @property
    def holding(self) -> bool:
        return bool(self._held or self._decoder.getstate()[0])

    def resume(self, data: bytes, given_out: int) -> None:
        """Carry on after `data`, of whose text `given_out` characters are out already."""
        self._held = self._decode(data)[given_out:]

    def _decode(self, data: bytes) -> str:
        if self._drop_space and data:
            data, self._drop_space = data.removeprefix(b" "), False
        return self._decoder.decode(data)

    def push(self, piece: bytes) -> str:
        text = self._held + self._decode(piece)
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        doubtful = (
            at for at in range(len(text)) if any(s.startswith(text[at:]) for s in self._stops)
        )
        safe = next(doubtful, len(text)) if self._stops else len(text)
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        """Give out what was held back. Half a character becomes U+FFFD."""
        text, self._held = self._held + self._decoder.decode(b"", final=True), ""
        return text
