"""How tokens and parts are named on an axis or in a sentence."""

from collections.abc import Sequence

from glasschat.engine.inspection.maps import Pair
from glasschat.engine.inspection.results import mixer_name
from glasschat.tui.drawing.heat_map import Axis
from glasschat.tui.text import quoted_token, token_label
from glasschat.weights.spec import ModelSpec

LONGEST_ROW_TOKEN = 12


def part_name(part: str, spec: ModelSpec) -> str:
    layer, _, within = part.partition(".")
    if within.isdecimal():
        return f"head {part}"
    if within == "attention" and int(layer) not in spec.attention_layers:
        return f"{part} ({mixer_name(spec.layers[int(layer)].mixer)})"
    return part


def token_at(pieces: Sequence[bytes], position: int) -> str:
    return f"{quoted_token(pieces[position])} at {position:,}"


def lead_name(pair: Pair) -> str:
    rival = quoted_token(pair.against.piece) if pair.against else "the mean logit"
    return f"the lead of {quoted_token(pair.target.piece)} over {rival}"


def token_rows(name: str, pieces: Sequence[bytes], positions: range) -> Axis:
    digits = len(str(positions[-1]))
    labels = [f"{token_label(pieces[n])[:LONGEST_ROW_TOKEN]} {n:>{digits}}" for n in positions]
    return Axis(name, labels, of_tokens=True)


def token_columns(name: str, pieces: Sequence[bytes], positions: range) -> Axis:
    return Axis(name, [token_label(pieces[n]) for n in positions], of_tokens=True)
