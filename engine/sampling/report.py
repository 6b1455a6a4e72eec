"""Writes down what happened at one token, small enough to keep for every token of a chat."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from glasschat.engine.sampling.pool import Pool, largest
from glasschat.engine.sampling.sampler import Sampled
from glasschat.engine.steps import Candidate, Step
from glasschat.engine.text.tokenizer import Tokenizer

PROMOTED = 8


def candidates(
    model: Pool,
    ids: Sequence[int],
    ranks: Sequence[int],
    tokenizer: Tokenizer,
    sampled: Sampled | None = None,
    *,
    detail: bool = False,
) -> list[Candidate]:
    wanted = np.array(ids, np.intp)
    columns = [ids, [tokenizer.piece(i) for i in ids], model.logprobs(wanted).tolist(), ranks]
    if sampled:
        cut_by: list[str | None] = [None] * len(ids)
        size = len(model)
        for stage, pool in zip(sampled.stages, sampled.pools, strict=True):
            if len(pool) != size or stage.rescued:
                size = len(pool)
                present = pool.find(wanted)[1].tolist()
                cut_by = [
                    None if here else cut or stage.name
                    for here, cut in zip(present, cut_by, strict=True)
                ]
        columns += [sampled.final.probabilities_of(wanted).tolist(), cut_by]
        if detail and sampled.pools:
            after = [pool.probabilities_of(wanted).tolist() for pool in sampled.pools]
            columns.append(list(zip(*after, strict=True)))
    return [Candidate(*row) for row in zip(*columns, strict=True)]


def rank_of(model: Pool, token: int) -> int:
    score = model.scores[token]
    ahead = np.count_nonzero(model.scores[:token] >= score)
    return int(1 + ahead + np.count_nonzero(model.scores[token:] > score))


def search_vocabulary(
    model: Pool,
    tokenizer: Tokenizer,
    query: str,
    offset: int,
    count: int,
    sampled: Sampled | None = None,
) -> list[Candidate]:
    """The tokens that contain `query`, or the one called `#id`, the likeliest first."""
    scores = model.scores
    wanted = query.casefold()
    order = largest(scores, len(scores) if query else offset + count).tolist()
    spellings = tokenizer.folded_texts if query else None
    matches = (
        (token, rank)
        for rank, token in enumerate(order, 1)
        if spellings is None or wanted in spellings[token] or wanted == f"#{token}"
    )
    page = dict(islice(matches, offset, offset + count))
    return candidates(model, list(page), list(page.values()), tokenizer, sampled)


def describe(
    model: Pool,
    token: int,
    top: int,
    tokenizer: Tokenizer,
    sampled: Sampled | None = None,
    *,
    detail: bool = False,
) -> Step:
    ranks = {i: rank for rank, i in enumerate(largest(model.scores, top).tolist(), 1)}
    listed = len(ranks)
    favoured = []
    if sampled:
        favoured = sampled.final.ids[largest(sampled.final.scores, min(top, PROMOTED))].tolist()
    for extra in (*favoured, token):
        if extra not in ranks:
            ranks[extra] = rank_of(model, extra)
    ids = list(ranks)
    found = candidates(model, ids, list(ranks.values()), tokenizer, sampled, detail=detail)
    return Step(
        chosen=found[ids.index(token)],
        top=tuple(found[:listed]),
        promoted=tuple(found[listed:]),
        rest=max(0.0, 1 - sum(math.exp(candidate.logprob) for candidate in found[:listed])),
        entropy=model.entropy / math.log(2),
        stages=sampled.stages if sampled else (),
        draw=sampled.draw if sampled else None,
        ends=token in tokenizer.end_ids,
    )
