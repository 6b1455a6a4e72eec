"""A line in the terminal for each request. It has sizes and times, and never any text."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from glasschat.tui.server.errors import ApiError
from glasschat.tui.server.exchange import Exchange
from glasschat.tui.text import safe

REDRAW_SECONDS = 0.5  # drawing takes its time from the model's cores
MOST_LIVE_LINES = 12


def _line(exchange: Exchange, state: str) -> str:
    now = time.monotonic()
    facts = [state]
    if exchange.prompts:
        cached = f" ({exchange.cached_tokens:,} cached)" if exchange.cached_tokens else ""
        facts.append(f"{exchange.prompt_tokens:,} in{cached}")
    if exchange.first_token:
        facts.append(f"{exchange.completion_tokens:,} out")
        facts.append(f"first {exchange.first_token - exchange.began:.2f} s")
        if (later := exchange.completion_tokens - len(exchange.choices)) > 0:
            facts.append(f"{later / max(now - exchange.first_token, 1e-6):.1f} tok/s")
    elif exchange.prompts:
        facts.append(f"{now - exchange.began:.1f} s")
    return _stamped(exchange.kind, " · ".join(facts), exchange.created)


def _stamped(kind: str, facts: str, when: float | None = None) -> str:
    return f"{time.strftime('%H:%M:%S', time.localtime(when))} {kind:<4} {facts}"


class Activity:
    """On a terminal, open requests are redrawn in place. Elsewhere a line comes as each ends."""

    def __init__(self) -> None:
        self.open: list[Exchange] = []
        self._console = Console(stderr=True)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            get_renderable=self._open_lines,
        )

    @contextmanager
    def showing(self, exchange: Exchange) -> Iterator[None]:
        self.open.append(exchange)
        try:
            yield
        finally:
            self.open.remove(exchange)
            self._live.refresh()
            self.say(_line(exchange, exchange.outcome))

    def refused(self, error: ApiError) -> None:
        self.say(_stamped("", f"{error.status} {error.code}"))

    def say(self, line: str) -> None:
        self._console.print(Text(safe(line)), soft_wrap=True)

    async def keep_live(self) -> None:
        if not self._console.is_terminal:
            return
        with self._live:
            while True:
                await asyncio.sleep(REDRAW_SECONDS)
                if self.open:
                    self._live.refresh()

    def _open_lines(self) -> Group:
        shown = self.open[:MOST_LIVE_LINES]
        lines = [_line(each, "writing" if each.first_token else "reading") for each in shown]
        if more := len(self.open) - len(shown):
            lines.append(f"and {more} more")
        return Group(*(Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in lines))
