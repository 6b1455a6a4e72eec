"""How a view gets its numbers, and what it makes of them."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

from rich.style import Style
from rich.text import Text

from glasschat.engine.service.requests import Request
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.session.engine import EngineConnection

type DrawLines = Callable[[Canvas], Sequence[Text]]
KEPT_ANSWERS = 32


class CachedEngine:
    """Keeps the last few answers, so that another picture of the same numbers needs no new pass."""

    def __init__(self, connection: EngineConnection) -> None:
        self.options = connection.options
        self._connection = connection
        self._answers: dict[Request[Any], Any] = {}

    def known[T](self, request: Request[T]) -> T | None:
        answer: T | None = self._answers.get(request)
        return answer

    def _keep[T](self, request: Request[T], answer: T) -> T:
        self._answers.pop(request, None)
        self._answers[request] = answer
        if len(self._answers) > KEPT_ANSWERS:
            del self._answers[next(iter(self._answers))]
        return answer

    async def ask[T](self, request: Request[T]) -> T:
        known = self.known(request)
        return self._keep(request, await self._connection.ask(request) if known is None else known)

    async def stream[T](self, request: Request[T]) -> AsyncGenerator[T]:
        async with aclosing(self._connection.stream(request)) as answers:
            async for answer in answers:
                yield self._keep(request, answer)


class Figure(NamedTuple):
    """Fetched numbers, ready to be drawn at any size and in any theme."""

    draw: DrawLines
    token_styles: Callable[[Palette], Sequence[Style]] | None = None  # to shade the text with
    picture: DrawLines | None = None  # for export, where `draw` is not all that is shown
    later: Callable[[], AsyncGenerator[Figure]] | None = None  # those that will take its place
    tells_progress: bool = False  # so the header need not


def notice(text: str) -> Figure:
    return Figure(lambda canvas: canvas.prose(text))
