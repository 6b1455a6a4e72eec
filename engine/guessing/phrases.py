"""What usually follows a few tokens, counted in a built-in text. Nothing of a user's goes in."""

import gzip
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, batched
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights import disk_cache

TEXT = Path(__file__).with_name("phrases.txt.gz")  # see benchmarks/write_phrases.py
FORMAT_VERSION = 1
MOST_TOKENS = 300_000  # which only a very small vocabulary reaches
LONGEST_CONTEXT = 3
FOLLOWERS = 4
DISCOUNT = 0.95  # taken from each count, and left to the next shorter context
TOKEN_BITS = 21
ROW = np.dtype(
    [("followers", np.int32, FOLLOWERS), ("shares", np.float32, FOLLOWERS), ("left", np.float32)]
)

type Odds = dict[int, float]  # by token


def _extend[T: (int, NDArray[np.int64])](key: T, token: T) -> T:
    """A context as one number, its newest token first."""
    return key << TOKEN_BITS | token + 1


class Phrases:
    def __init__(self, table: bytes) -> None:
        count = len(table) // (8 + ROW.itemsize)
        self._keys = np.frombuffer(table, np.int64, count)
        self._rows = np.frombuffer(table, ROW, count, self._keys.nbytes)

    @staticmethod
    def of(tokenizer: Tokenizer) -> Phrases:
        """Counted once for each vocabulary, and then kept on disk."""
        packed = TEXT.read_bytes()
        checksum = xxh3_128_hexdigest(packed)
        name = disk_cache.digest(tokenizer.fingerprint, str(FORMAT_VERSION), checksum)
        path = disk_cache.folder("phrases") / name
        table = disk_cache.read(path)
        if table is None:
            table = count_phrases(_tokenized(gzip.decompress(packed).decode(), tokenizer))
            disk_cache.write(path, table)
        return Phrases(table)

    def after(self, last: Sequence[int]) -> Odds:
        """The longest context that is known counts most."""
        if not len(self._keys):
            return {}
        keys = list(accumulate(last[: -LONGEST_CONTEXT - 1 : -1], _extend, initial=0))[:0:-1]
        places = self._keys[:-1].searchsorted(np.array(keys, np.int64)).tolist()
        odds: Odds = {}
        weight = 1.0
        for key, place in zip(keys, places, strict=True):
            if self._keys[place] != key:
                continue
            row: Any = self._rows[place]
            followers, shares, left = row.item()
            for token, share in zip(followers.tolist(), shares.tolist(), strict=True):
                if share:
                    odds[token] = odds.get(token, 0) + weight * share
            weight *= left
        return odds


def _tokenized(text: str, tokenizer: Tokenizer) -> NDArray[np.int64]:
    ids: list[int] = []
    for replies in batched(text.split("\0"), 32, strict=False):
        if len(ids) < MOST_TOKENS:
            # A vocabulary may lack a character. This is the only kind that `tokenizers` raises.
            with suppress(Exception):
                ids += tokenizer.encode("\n\n".join(replies))
    # The model may have no row for an added token.
    return np.array([token for token in ids if token < tokenizer.size], np.int64)


def count_phrases(ids: NDArray[np.int64]) -> bytes:
    """All contexts in rising order, and then a `ROW` for each."""
    ids = ids[ids < (1 << TOKEN_BITS) - 1]
    places = np.arange(LONGEST_CONTEXT, len(ids))
    contexts = np.zeros(len(places), np.int64)
    keys = []
    rows = []
    for length in range(1, LONGEST_CONTEXT + 1):
        contexts = _extend(contexts, ids[places - length])
        known, numbers = np.unique(contexts, return_inverse=True)
        telling = np.bincount(numbers) > 1  # most are seen once, and would only be slow to load
        keys.append(known[telling])
        rows.append(_rows(numbers, ids[places], len(known))[telling])
    return np.concatenate(keys).tobytes() + np.concatenate(rows).tobytes()


def _rows(numbers: NDArray[np.intp], followers: NDArray[np.int64], count: int) -> NDArray[Any]:
    """`numbers` says which of `count` contexts came before each follower."""
    pairs, counts = np.unique(numbers << TOKEN_BITS | followers, return_counts=True)
    commonest_first = np.lexsort((-counts, pairs >> TOKEN_BITS))
    contexts, tokens = np.divmod(pairs[commonest_first], 1 << TOKEN_BITS)
    totals = np.bincount(numbers, minlength=count)
    shares = (counts[commonest_first] - DISCOUNT) / totals[contexts]
    ranks = np.arange(len(contexts)) - contexts.searchsorted(contexts)
    kept = ranks < FOLLOWERS
    rows = np.zeros(count, ROW)
    rows["followers"][contexts[kept], ranks[kept]] = tokens[kept]
    rows["shares"][contexts[kept], ranks[kept]] = shares[kept]
    rows["left"] = DISCOUNT * np.bincount(contexts, minlength=count) / totals
    return rows
