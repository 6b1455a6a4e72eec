"""What many samples of one prompt come to: the distinct answers, and where they part."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

MOST_SAMPLES = 1000
MOST_IN_BATCH = 64  # that are written at once


class Answer(NamedTuple):
    text: str
    share: float  # of all samples
    samples: tuple[int, ...]  # their numbers


class Stretch(NamedTuple):
    """Tokens that some samples have in common, from one fork to the next."""

    depth: int  # how many forks lie before it
    start: int
    stop: int
    samples: tuple[int, ...]
    is_last: bool  # of those that leave its fork


def _grouped[K](keyed: Iterable[tuple[K, int]]) -> list[tuple[int, ...]]:
    """The numbers that share a key, the largest group first."""
    groups: dict[K, list[int]] = {}
    for key, number in keyed:
        groups.setdefault(key, []).append(number)
    return sorted(map(tuple, groups.values()), key=len, reverse=True)


def distinct_answers(texts: Sequence[str]) -> list[Answer]:
    groups = _grouped((text, number) for number, text in enumerate(texts))
    return [Answer(texts[group[0]], len(group) / len(texts), group) for group in groups]


def fork_tree(samples: Sequence[Sequence[int]]) -> Iterator[Stretch]:
    """From each sample's ids. Depth first, and the commonest way first at every fork."""

    def ways(numbers: Iterable[int], index: int) -> list[tuple[int, ...]]:
        return _grouped((tuple(samples[n][index : index + 1]), n) for n in numbers)

    waiting = [(0, 0, tuple(range(len(samples))), True)] if samples else []
    while waiting:
        depth, start, numbers, is_last = waiting.pop()
        stop = start
        while len(groups := ways(numbers, stop)) == 1 and stop < len(samples[numbers[0]]):
            stop += 1
        yield Stretch(depth, start, stop, numbers, is_last)
        if len(groups) > 1:
            waiting += [(depth + 1, stop, way, way is groups[-1]) for way in reversed(groups)]
