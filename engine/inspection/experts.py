"""Which experts each token used."""

from glasschat.engine.api import Model
from glasschat.engine.inspection.results import Choice, TokenExperts
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.tensors import Floats


def choices(experts: Floats, shares: Floats) -> tuple[Choice, ...]:
    """From one token's rows of a layer's two taps."""
    pairs = zip(experts.tolist(), shares.tolist(), strict=True)
    return tuple(Choice(int(expert), share) for expert, share in pairs)


def experts_used(
    model: Model, ids: list[int], first: int = 0, report: Reporter = ignore_progress
) -> list[TokenExperts]:
    """For each token from `first` on."""
    layers = model.checkpoint.spec.expert_layers
    if not layers:
        raise UsageError(f"{model.info.name} has no experts. Name a mixture of experts with -m.")
    taps = frozenset(f"{n}.{kind}" for n in layers for kind in ("experts", "shares"))
    used = []
    for result in model.cache.passes(model.checked(ids), first, report, taps, all_logits=False):
        by_layer = [
            map(choices, result[f"{n}.experts"], result[f"{n}.shares"], strict=True) for n in layers
        ]
        used += [dict(zip(layers, token, strict=True)) for token in zip(*by_layer, strict=True)]
    return used
