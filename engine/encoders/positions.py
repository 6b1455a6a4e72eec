"""How these models know the order of tokens."""

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.cpu.kernels.cache_blocks import BLOCK
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.encoders.spec import CrossDecoderSpec, EncoderSpec, RelativePositions
from glasschat.weights.tensors import Floats, Ids


def learned_positions(spec: EncoderSpec, ids: list[int]) -> list[int]:
    """Each token's row in BERT's table of positions."""
    if spec.padding_token is None:
        return list(range(len(ids)))
    counted = np.array(ids) != spec.padding_token
    return list((spec.padding_token + np.cumsum(counted) * counted).tolist())


def bias_by_offset(half: Checkpoint) -> Floats | None:
    """T5's addition to a score: [head, key's position − query's], with offset 0 in the middle."""
    spec = half.spec
    assert isinstance(spec, EncoderSpec | CrossDecoderSpec)
    if spec.relative is None:
        return None
    span = spec.max_context + BLOCK  # the kernels read to the end of a block
    buckets = _buckets(np.arange(-span, span), spec.relative, both_ways=spec.kind == "encoder")
    return np.ascontiguousarray(half.tensors["position_bias.weight"].floats()[buckets].T)


def _buckets(offsets: NDArray[np.int64], relative: RelativePositions, *, both_ways: bool) -> Ids:
    """Half of a side's buckets hold one distance each. The others grow geometrically."""
    count = relative.buckets // 2 if both_ways else relative.buckets
    exact = count // 2
    distances = np.abs(offsets)
    # In float32, as in training: a distance on a bucket's edge must fall on the same side.
    ratios = np.maximum(distances, exact).astype(np.float32) / exact
    way_to_last = np.log(ratios) / np.float32(np.log(relative.max_distance / exact))
    far = np.minimum(exact + (way_to_last * (count - exact)).astype(np.intp), count - 1)
    buckets: Ids = np.where(distances < exact, distances, far)
    return buckets + count * (offsets > 0) if both_ways else buckets
