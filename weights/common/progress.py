"""How slow work tells its caller how far it has come."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Progress(NamedTuple):
    """`done` out of `total`, where a total of 0 means that it is not known."""

    task: str
    done: int
    total: int
    unit: Literal["bytes", "tokens", "parts"] = "parts"


# A reporter cancels the work by raising.
type Reporter = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The reporter of a caller who does not care."""
