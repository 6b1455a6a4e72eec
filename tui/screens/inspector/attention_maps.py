"""The views of a model with an encoder: one map for each kind of attention."""

from functools import partial

from textual.geometry import Size

from glasschat.engine.encoders.results import AttentionKind
from glasschat.engine.service import requests
from glasschat.tui.drawing.internals.attention_map import attention_map_lines
from glasschat.tui.screens.inspector.fetching import CachedEngine, Figure
from glasschat.tui.screens.inspector.state import InspectorState
from glasschat.weights.encoders.spec import EncoderDecoderSpec


def _source_length(state: InspectorState) -> int:
    ids = [token.id for token in state.tokens]
    if isinstance(state.spec, EncoderDecoderSpec):
        return ids.index(state.spec.decoder.start_token)
    return len(ids)


def map_size(kind: AttentionKind, state: InspectorState) -> tuple[int, int]:
    """Its queries and its keys. A reply counts up to the chosen token."""
    source = _source_length(state)
    reply = max(1, state.position + 1 - source)
    return source if kind == "encoder" else reply, reply if kind == "decoder" else source


async def fetch_map(
    kind: AttentionKind, state: InspectorState, engine: CachedEngine, size: Size
) -> Figure:
    read = _source_length(state) + (0 if kind == "encoder" else map_size(kind, state)[0])
    ids = tuple(token.id for token in state.tokens[:read])
    found = await engine.ask(requests.MapAttention(ids, kind, state.layer, state.head))
    for written in state.tokens[read : read + 1]:  # what the last query led to
        pieces = found.pieces | {written.id: written.piece}
        found = found._replace(written_ids=[*found.written_ids, written.id], pieces=pieces)
    cursor = state.query, state.source
    return Figure(partial(attention_map_lines, found, cursor=cursor, skip_markers=state.skip_first))
