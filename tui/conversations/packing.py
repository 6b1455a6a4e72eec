"""A run of steps as bytes. Writing each candidate as JSON would slow a streaming reply down."""

import json
import math
import struct
import zlib
from collections.abc import Sequence
from itertools import islice

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.conversations import codec


def _layout(count: int) -> struct.Struct:
    """Five columns: ids, ranks, lengths of pieces, logprobs and sampler probabilities."""
    return struct.Struct(f"<{3 * count}I{2 * count}d")


def pack_steps(steps: Sequence[Step]) -> bytes:
    """A line of JSON, the candidates' numbers, and then their pieces."""
    candidates = [c for step in steps for c in (step.chosen, *step.top, *step.promoted)]
    ids, pieces, logprobs, ranks, probabilities, cuts, _ = zip(*candidates, strict=True)
    known = [math.nan if value is None else value for value in probabilities]
    numbers = _layout(len(ids)).pack(*ids, *ranks, *map(len, pieces), *logprobs, *known)
    rows = [(len(step.top), len(step.promoted), *step[codec.CANDIDATE_FIELDS :]) for step in steps]
    head = json.dumps([rows, cuts], separators=(",", ":")).encode()
    return zlib.compress(b"".join((head, b"\n", numbers, *pieces)), 1)


def unpack_steps(data: bytes) -> list[Step]:
    head, _, body = zlib.decompress(data).partition(b"\n")
    rows, cuts = json.loads(head)
    count = len(cuts)
    layout = _layout(count)
    numbers = layout.unpack_from(body)
    columns = [numbers[start : start + count] for start in range(0, len(numbers), count)]
    candidates = []
    offset = layout.size
    for token, rank, length, logprob, known, cut_by in zip(*columns, cuts, strict=True):
        piece = body[offset : offset + length]
        offset += length
        probability = None if math.isnan(known) else known
        candidates.append(Candidate(token, piece, logprob, rank, probability, cut_by))
    waiting = iter(candidates)
    steps = []
    for top_count, promoted_count, *others in rows:
        chosen = next(waiting)
        top = tuple(islice(waiting, top_count))
        promoted = tuple(islice(waiting, promoted_count))
        steps.append(codec.step_with(chosen, top, promoted, others))
    return steps
