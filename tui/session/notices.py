"""How the session tells whoever shows it that something has changed, or has gone wrong."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from glasschat.engine.service.client import EngineStoppedError
from glasschat.weights.common.errors import GlasschatError


@dataclass(frozen=True, eq=False)
class Notice:
    text: str
    error: bool = False


class Notifier:
    def __init__(self) -> None:
        self.notice: Notice | None = None
        self.revision = 0
        self._observers: list[Callable[[], None]] = []

    def observe(self, observer: Callable[[], None]) -> None:
        self._observers.append(observer)

    def changed(self) -> None:
        self.revision += 1
        self.typed()

    def typed(self) -> None:
        """Only unsent text has changed, so the transcript and the panel need not be drawn."""
        for observer in self._observers:
            observer()

    def say(self, text: str, *, error: bool = False) -> None:
        self.notice = Notice(text, error) if text else None
        self.changed()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """A failure becomes a notice, and the session goes on."""
        try:
            yield
        except EngineStoppedError:
            pass  # the connection has told of it, with the way to restart
        except GlasschatError as error:
            self.say(str(error), error=True)
        except Exception as error:
            self.say(f"That failed, which is a bug in glasschat: {error!r:.200}", error=True)
