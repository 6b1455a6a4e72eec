"""What the model would predict if it stopped after each layer."""

from collections.abc import Iterator, Sequence

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.base import LOGITS, Pass
from glasschat.engine.inspection.maps import Lens
from glasschat.engine.inspection.results import Subject
from glasschat.engine.inspection.targets import pair_of
from glasschat.engine.model.decoder import read_out
from glasschat.engine.sampling.pool import Pool, largest
from glasschat.engine.sampling.report import rank_of
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress


def _early_pools(
    model: Model, ids: list[int], first: int, report: Reporter
) -> Iterator[list[Pool]]:
    """For each position from `first` on, what each layer would predict."""
    taps = [f"{n}.residual" for n in range(len(model.checkpoint.spec.layers))]
    for result in model.cache.passes(ids, first, report, frozenset(taps), all_logits=False):
        for streams in np.stack([result[tap] for tap in taps], axis=1):
            logits = model.backend.run(Pass.stateless(streams, program=read_out))[LOGITS]
            yield [whole_pool(row, model.tokenizer) for row in logits]


def lens(
    model: Model,
    subject: Subject,
    last: int = 1,
    top: int = 10,
    report: Reporter = ignore_progress,
    following: Sequence[int] = (),
) -> Lens:
    """At the `last` positions.

    Without a target, each follows the token that came next. After the end, that is the first of
    `following`, or the favourite.
    """
    ids = model.checked(list(subject.ids))
    tokenizer = model.tokenizer
    positions = range(max(0, len(ids) - last), len(ids))
    shape = len(model.checkpoint.spec.layers), len(positions)
    top = min(top, tokenizer.size)
    top_ids = np.zeros((*shape, top), np.intp)
    top_logprobs = np.zeros((*shape, top), np.float32)
    target_ids = np.zeros(len(positions), np.intp)
    logprobs, leads = np.zeros((2, *shape), np.float32)
    ranks = np.zeros(shape, np.intp)
    next_ids = [*ids[positions.start + 1 :], *following, None]
    against = subject.against
    for column, pools in enumerate(_early_pools(model, ids, positions.start, report)):
        report(Progress("Reading each layer", column, len(positions), "tokens"))
        target = subject.target
        if target is None and against is None:
            target = next_ids[column]
        target = pair_of(pools[-1], tokenizer, target, against, rival=False).target.id
        target_ids[column] = target
        for layer, pool in enumerate(pools):
            cell = layer, column
            top_ids[cell] = largest(pool.scores, top)
            top_logprobs[cell] = pool.logprobs(top_ids[cell])
            logprobs[cell] = pool.logprobs(target_ids[column : column + 1])[0]
            ranks[cell] = rank_of(pool, target)
            baseline = pool.scores.mean() if against is None else pool.scores[against]
            leads[cell] = pool.scores[target] - baseline
    named = {*top_ids.ravel().tolist(), *target_ids.tolist(), against or 0}
    pieces = {token: tokenizer.piece(token) for token in named}
    return Lens(
        positions, top_ids, top_logprobs, target_ids, logprobs, ranks, against, leads, pieces
    )
