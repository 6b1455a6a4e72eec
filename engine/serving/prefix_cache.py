"""The caches of finished replies, kept for the prompts that begin as they do."""

from collections.abc import Callable, Iterable

from glasschat.engine.api import Model
from glasschat.engine.cache import Cache

MOST_KEPT = 64


class PrefixCache:
    def __init__(self, model: Model, size: Callable[[int], int]) -> None:
        """`size` gives the bytes of a cache of so many tokens."""
        self._model = model
        self._size = size
        self._kept: list[Cache] = []  # the last used comes last

    @property
    def nbytes(self) -> int:
        return sum(self._size(len(cache.ids)) for cache in self._kept)

    def cache_for(self, ids: list[int], in_use: Iterable[Cache]) -> Cache:
        """The caller's own, with as much of `ids` in it as any cache has."""
        reusable = {cache: cache.reusable(ids) for cache in (*reversed(self._kept), *in_use)}
        best = max(reusable, key=reusable.__getitem__, default=None)
        if best is None or not reusable[best]:
            return self._model.new_cache()
        if best in self._kept and reusable[best] == len(best.ids) < len(ids):
            self._kept.remove(best)  # a follow-up: nothing of it is lost by going on in it
            return best
        return best.fork()

    def keep(self, cache: Cache) -> None:
        self._kept = [other for other in self._kept if other.ids != cache.ids]
        self._kept.append(cache)
        del self._kept[:-MOST_KEPT]

    def shrink_to(self, nbytes: int) -> None:
        excess = self.nbytes - nbytes
        while self._kept and excess > 0:
            excess -= self._size(len(self._kept.pop(0).ids))
