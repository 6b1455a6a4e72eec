"""Two models, adapters, precisions or sets of edits on one text."""

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.inspection.experiments import divergence
from glasschat.engine.inspection.maps import Comparison
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress


def compare_ids(
    first: Model, second: Model, ids: list[int], report: Reporter = ignore_progress
) -> Comparison:
    if first is second:
        raise UsageError("Both sides are the same. Give another model, adapter or precision.")
    if first.info.vocabulary != second.info.vocabulary:
        raise UsageError(
            f"{first.info.name} and {second.info.name} split text into different tokens, so their "
            "odds cannot be set side by side. Compare two of one family, or score each alone."
        )
    if len(ids) < 2:
        raise UsageError("The text is one token, and the first has no odds. Give a longer text.")
    tokenizer = first.tokenizer
    count = len(ids) - 1
    window = min(first.info.context, second.info.context)
    logprobs = np.zeros((2, count), np.float32)
    favourites = np.zeros((2, count), np.intp)
    divergences = np.zeros(count, np.float32)
    readings = [model.predictions(ids, 1, window, ignore_progress) for model in (first, second)]
    for index, both in enumerate(zip(*readings, strict=True)):
        report(Progress("Comparing", index, count, "tokens"))
        pools = [whole_pool(logits, tokenizer) for logits, _ in both]
        token = ids[index + 1]
        logprobs[:, index] = [pool.logprobs(slice(token, token + 1))[0] for pool in pools]
        favourites[:, index] = [pool.scores.argmax() for pool in pools]
        divergences[index] = divergence(*pools)
    pieces = {token: tokenizer.piece(token) for token in {*ids, *favourites.ravel().tolist()}}
    names = first.info.label, second.info.label
    return Comparison(names, np.array(ids[1:]), logprobs, favourites, divergences, pieces)
