"""Text from tokens' bytes as they come: whole characters only, and no part of a stop string."""

import codecs
from collections.abc import Sequence

from glasschat.engine.text.marker_stream import MarkerStream


def open_end(text: str, marks: Sequence[str]) -> str:
    """The longest end of `text` that one of the marks begins with."""
    longest = max(map(len, marks), default=0)
    for at in range(max(0, len(text) - longest), len(text)):
        if any(mark.startswith(text[at:]) and mark != text[at:] for mark in marks):
            return text[at:]
    return ""


class TextStream:
    def __init__(
        self,
        stops: Sequence[str] = (),
        *,
        drop_first_space: bool = False,
        markers: MarkerStream | None = None,
    ) -> None:
        self.markers = markers
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stops = stops
        self._drop_space = drop_first_space
        self._held = ""
        self._given_tail = ""  # the end of what is out already, where a stop string may begin
        self.stopped = False

    @property
    def holding(self) -> bool:
        in_marker = self.markers is not None and self.markers.holding
        return bool(self._held or self._decoder.getstate()[0] or in_marker)

    def resume(self, pieces: Sequence[bytes], given_out: int) -> None:
        """Carry on after `pieces`, of whose text `given_out` characters are out already."""
        text = self._decode(pieces)
        self._held = text[given_out:]
        self._given_tail = open_end(text[:given_out], self._stops)

    def _decode(self, pieces: Sequence[bytes]) -> str:
        data = b"".join(map(self.markers.push, pieces) if self.markers else pieces)
        if self._drop_space and data:
            data = data.removeprefix(b" ")
            self._drop_space = False
        return self._decoder.decode(data)

    def push(self, piece: bytes) -> str:
        given = len(self._given_tail)
        text = self._given_tail + self._held + self._decode([piece])
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped = True
            self._held = ""
            return text[given : min(found)]
        safe = len(text) - len(open_end(text, self._stops))
        self._given_tail = text[safe:given]
        self._held = text[max(safe, given) :]
        return text[given:safe]

    def flush(self, *, final: bool = True) -> str:
        """Give out what was held back. Half a marker or character waits, unless `final`."""
        rest = self.markers.flush() if self.markers and final else b""
        text = self._held + self._decoder.decode(rest, final=final)
        self._given_tail += text
        self._held = ""
        return text
