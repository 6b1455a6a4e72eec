"""Asking memory for weights a little at a time.

A burst of prefetches fills the CPU's queue and stalls the arithmetic. So a tile deals out a step's
cache lines over the parts of its work on that step.
"""

from collections.abc import Sequence


def lines_for_part[T](lines: Sequence[T], part: int, parts: int) -> Sequence[T]:
    """Those to prefetch during one of so many equal parts. Each line falls to exactly one."""
    return lines[len(lines) * part // parts : len(lines) * (part + 1) // parts]
