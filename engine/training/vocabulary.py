"""Learns a byte-level BPE vocabulary: the commonest pair of neighbours joins, again and again."""

import heapq
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from gguf.vocab import bytes_to_unicode

from glasschat.weights.formats.tokenizer_spec import TokenizerSpec, bpe_spec, byte_level

type Pair = tuple[int, int]


def learn_vocabulary(texts: Sequence[str], size: int, end_token: str) -> TokenizerSpec:
    """It is smaller than `size` if the texts run out of pairs."""
    alphabet = bytes_to_unicode()
    pieces = [end_token, *sorted(alphabet.values())]
    vocab = {piece: number for number, piece in enumerate(pieces)}
    words = _count_words(texts)
    spelled = [[vocab[alphabet[byte]] for byte in word.encode()] for word in words]
    pairs = _Pairs(spelled, list(words.values()))
    merges = []
    while len(pieces) < size and (pair := pairs.commonest()):
        left, right = (pieces[number] for number in pair)
        if left + right not in vocab:
            vocab[left + right] = len(pieces)
            pieces.append(left + right)
        merges.append((left, right))
        pairs.join(pair, vocab[left + right])
    tokenizer = bpe_spec(vocab, merges)
    tokenizer["pre_tokenizer"] = tokenizer["decoder"] = byte_level()
    tokenizer.match_whole({end_token: True})
    return tokenizer


def _count_words(texts: Sequence[str]) -> Counter[str]:
    """Cut as GPT-2 cuts them. `re` has no Unicode categories, so their members are listed."""
    characters = {"a", "0"}.union(*texts)
    letters, digits = (
        "".join(c for c in characters if unicodedata.category(c).startswith(kind)) for kind in "LN"
    )
    word = re.compile(
        rf"'s|'t|'re|'ve|'m|'ll|'d| ?[{letters}]+| ?[{digits}]+| ?[^\s{letters}{digits}]+"
        r"|\s+(?!\S)|\s+"
    )
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(word.findall(text))
    return counts


class _Pairs:
    """How often each pair occurs. A join counts again only the words that held the pair."""

    def __init__(self, words: list[list[int]], weights: list[int]) -> None:
        self._words = words
        self._weights = weights
        self._counts: Counter[Pair] = Counter()
        self._holders: defaultdict[Pair, set[int]] = defaultdict(set)
        for index, word in enumerate(words):
            for pair in pairwise(word):
                self._counts[pair] += weights[index]
                self._holders[pair].add(index)
        self._heap = [(-count, pair) for pair, count in self._counts.items()]
        heapq.heapify(self._heap)

    def commonest(self) -> Pair | None:
        """Among equals, that of the lowest ids."""
        while self._heap:
            negated, pair = heapq.heappop(self._heap)
            if -negated == self._counts[pair]:  # otherwise the entry is out of date
                return pair
        return None

    def join(self, joining: Pair, joined: int) -> None:
        changes: Counter[Pair] = Counter()
        for index in self._holders.pop(joining):
            for pair in pairwise(self._words[index]):
                changes[pair] -= self._weights[index]
            self._words[index] = _replaced(self._words[index], joining, joined)
            for pair in pairwise(self._words[index]):
                changes[pair] += self._weights[index]
                self._holders[pair].add(index)
        for pair, change in changes.items():
            self._counts[pair] += change
            if change and self._counts[pair]:
                heapq.heappush(self._heap, (-self._counts[pair], pair))


def _replaced(word: list[int], pair: Pair, joined: int) -> list[int]:
    result: list[int] = []
    for number in word:
        if number == pair[1] and result and result[-1] == pair[0]:
            result[-1] = joined
        else:
            result.append(number)
    return result
