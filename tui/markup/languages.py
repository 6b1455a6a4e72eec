"""The languages that a fence may name."""

from functools import cache

from pygments.lexers import get_all_lexers


@cache
def known_languages() -> frozenset[str]:
    return frozenset(name for _, names, _, _ in get_all_lexers(plugins=False) for name in names)
