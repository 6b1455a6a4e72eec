"""Writing a file where there may be one already."""

from collections.abc import Callable
from pathlib import Path

from glasschat.tui.screens.dialogs import Choose
from glasschat.weights.common.atomic import AlreadyExistsError, write_file

CHOICES = ("Cancel", "Overwrite it")


class OverwriteQuestion(Choose):
    """It does the writing itself, and stays open if that fails."""

    def __init__(self, problem: str, overwrite: Callable[[], None]) -> None:
        super().__init__(problem, CHOICES)
        self._overwrite = overwrite

    def chosen(self, number: int) -> None:
        async def overwrite() -> None:
            self._overwrite()
            self.finish()

        if number:
            self.in_order(overwrite)
        else:
            self.finish()


def write_or_ask(path: Path, data: bytes, written: Callable[[], None]) -> OverwriteQuestion | None:
    """Returns the question to open, if the file exists."""

    def write(*, overwrite: bool = True) -> None:
        write_file(path, data, overwrite=overwrite, wait=False)
        written()

    try:
        write(overwrite=False)
    except AlreadyExistsError as error:
        return OverwriteQuestion(str(error), write)
    return None
