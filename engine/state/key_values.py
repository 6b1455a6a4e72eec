"""What attention layers remember. Every position is kept, so any length can be returned to."""

from abc import ABC, abstractmethod
from typing import Self


class KeyValues(ABC):
    """One sequence's keys and values, in the layout of the backend that made it."""

    @abstractmethod
    def prepare(self, start: int, stop: int) -> None:
        """Make these positions ready to be written. Whatever follows them is given up."""

    @abstractmethod
    def fork(self) -> Self:
        """Another sequence with the same past. They share its memory until one writes."""
