"""Stretches of a text that each stand for a token, and stay with it as it is cut or rewritten."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Mark(NamedTuple):
    start: int
    stop: int
    token: int


type Marks = Sequence[Mark]  # in the text's order, and none overlaps another


def marks_within(marks: Marks, start: int, stop: int) -> Marks:
    """The marks of `text[start:stop]`."""
    first = bisect_right(marks, start, key=lambda mark: mark.stop)
    last = bisect_left(marks, stop, key=lambda mark: mark.start)
    return [
        Mark(max(mark.start, start) - start, min(mark.stop, stop) - start, mark.token)
        for mark in marks[first:last]
    ]


def moved(marks: Marks, place: Callable[[int], int]) -> Marks:
    """The marks of a rewritten text, given the new place of each old one."""
    return [Mark(place(mark.start), place(mark.stop), mark.token) for mark in marks]
