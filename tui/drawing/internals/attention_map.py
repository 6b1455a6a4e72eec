"""Attention in a model with an encoder, where the keys may be another text than the queries."""

import math

from rich.text import Text

from glasschat.engine.encoders.results import AttentionMap
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.heat import scale_for
from glasschat.tui.drawing.heat_map import HeatMap, heat_map_lines
from glasschat.tui.drawing.internals.attention import NARROWEST_KEY
from glasschat.tui.drawing.internals.names import token_at, token_columns, token_rows
from glasschat.tui.text import percent

NOT_YET_WRITTEN = "(next)"
CAPTIONS = {
    "encoder": "Each token looks at all the others, before it and after it.",
    "decoder": "Each token of the reply looks only at itself and those before it.",
    "cross": "Where the decoder looks in the source, as it writes each token.",
}


def attention_map_lines(
    found: AttentionMap,
    canvas: Canvas,
    *,
    queries: range | None = None,
    cursor: tuple[int | None, int | None] = (None, None),
    skip_markers: bool = False,
) -> list[Text]:
    """The cursor is a query and a key. Markers soak up attention, so may be left off the scale."""
    pieces = found.pieces
    sinks = found.markers if skip_markers else frozenset()
    is_cross = found.kind == "cross"
    row_pieces = [pieces[token] for token in (found.written_ids if is_cross else found.ids)]
    row_pieces += [NOT_YET_WRITTEN.encode()] * (len(found.ids) - len(row_pieces))
    key_pieces = [pieces[token] for token in found.key_ids]
    rows = queries or range(len(found.ids))
    values = [found.weights[query].tolist() for query in rows]
    if found.kind == "decoder":
        for position, row in zip(rows, values, strict=True):
            row[position + 1 :] = [math.nan] * (len(row) - position - 1)
    row_name, key_name = ("writing", "source") if is_cross else ("query", "key")

    def readout(row: int, column: int) -> str:
        share = values[row][column]
        shown = "masked" if math.isnan(share) else percent(share)
        key = token_at(key_pieces, column)
        return f"{row_name} {token_at(row_pieces, rows[row])} → {key_name} {key}: {shown}"

    scaled = (share for row in values for key, share in enumerate(row) if key not in sinks)
    query, key = cursor
    cell = None
    if query is not None and key is not None and query in rows and key < len(key_pieces):
        cell = query - rows.start, key
    heat = HeatMap(
        values,
        token_rows(row_name, row_pieces, rows),
        token_columns(key_name, key_pieces, range(len(key_pieces))),
        scale_for(scaled, "of the row's attention" + (", or more" if sinks else "")),
        readout,
        lambda row, column: {"query": rows[row], "source": column},
        cell,
        number="{:.0%}".format,
        narrowest_cell=NARROWEST_KEY,
    )
    caption = canvas.note(CAPTIONS[found.kind])
    return caption + heat_map_lines(heat, canvas.without(caption))
