"""Which token is to be explained, and against which."""

from glasschat.engine.inspection.maps import Pair
from glasschat.engine.sampling.pool import Pool, largest
from glasschat.engine.sampling.report import candidates, rank_of
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.common.errors import UsageError


def best_other(pool: Pool, token: int | None) -> int:
    """The favourite or, if that is `token`, the runner-up."""
    return next(other for other in largest(pool.scores, 2).tolist() if other != token)  # type: ignore[no-any-return]


def pair_of(
    pool: Pool, tokenizer: Tokenizer, target: int | None, against: int | None, *, rival: bool
) -> Pair:
    """With `rival`, a missing `against` is the strongest other token, and not the mean."""
    if target is None:
        target = best_other(pool, against)
    if against is None and rival:
        against = best_other(pool, target)
    if against == target:
        raise UsageError(
            f"{tokenizer.text(target)!r} is set against itself. Choose two different tokens."
        )
    ids = [target] if against is None else [target, against]
    first, *second = candidates(pool, ids, [rank_of(pool, token) for token in ids], tokenizer)
    return Pair(first, second[0] if second else None)
