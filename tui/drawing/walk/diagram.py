"""The loaded model as blocks, with one of them marked. On a small screen it is a single line."""

from typing import NamedTuple

from rich.style import Style
from rich.text import Text

from glasschat.engine.inspection.results import mixer_name
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.walk.frames import HEAVY, THIN
from glasschat.tui.drawing.walk.journey import Journey, Place
from glasschat.tui.text import plural
from glasschat.weights.layers import Attention

NARROWEST_DIAGRAM = 76
LONGEST_WIRE = 6


class _Block(NamedTuple):
    places: tuple[Place, ...]
    name: str
    facts: tuple[str, ...]
    in_layer: bool = False  # then its result is added to its input


def _layer_blocks(journey: Journey) -> list[_Block]:
    spec = journey.spec
    layer = spec.layers[journey.layer]
    norm = ("norm first" if spec.input_norms else "norm after",)
    facts: tuple[str, ...] = ("recurrent",)
    if isinstance(layer.mixer, Attention):
        rotary = ("+ position",) if layer.mixer.rotary and not spec.parallel_block else ()
        facts = plural(layer.mixer.heads, "head"), *rotary
    mixer = _Block(("mixer",), mixer_name(layer.mixer), (*facts, *norm), True)
    size = f"{layer.dense.width:,} wide" if layer.dense else ""
    if layer.experts:
        size = f"{layer.experts.chosen} of {layer.experts.count}"
    name = "experts" if layer.experts else "feed-forward"
    if not spec.parallel_block:
        return [mixer, _Block(("feed-forward",), name, (size, *norm), True)]
    both = f"{mixer.name} & {name}"
    return [_Block(("mixer", "feed-forward"), both, ("side by side", facts[0], size), True)]


def _blocks(journey: Journey) -> list[_Block]:
    spec = journey.spec
    position = ("+position",) if spec.learned_positions else ()
    return [
        _Block(("tokens",), "tokens", (f"{journey.position + 1:,}",)),
        _Block(("embedding",), "embedding", (f"{spec.width:,}", "numbers", *position)),
        *_layer_blocks(journey),
        _Block(("logits",), "logits", (f"{spec.vocab_size:,}", "scores")),
        _Block(("next",), "next", ("token",)),
    ]


def strip(journey: Journey, place: Place | None, canvas: Canvas) -> Text:
    palette = canvas.palette

    def part(name: str, *places: Place) -> Text:
        return Text(f"[{name}]", palette.active) if place in places else canvas.muted(name)

    parts = []
    layer: list[Text] = []
    for block in _blocks(journey):
        if block.in_layer:
            add = canvas.muted("+") if layer else part("+", "add")
            layer.append(Text.assemble(part(block.name, *block.places), " ", add))
        else:
            parts.append(part(block.name, *block.places))
    arrow = canvas.muted(" › ")
    count = part(f"{len(journey.spec.layers)}×", "layers")
    parts.insert(2, Text.assemble(count, canvas.muted("("), arrow.join(layer), canvas.muted(")")))
    line = arrow.join(parts)
    line.truncate(canvas.width, overflow="ellipsis")
    return line


class _Sheet:
    """Characters that are written anywhere, and over each other."""

    def __init__(self) -> None:
        self._rows: dict[int, dict[int, tuple[str, Style]]] = {}

    def write(self, row: int, column: int, text: str, style: Style) -> None:
        cells = self._rows.setdefault(row, {})
        cells.update({column + n: (glyph, style) for n, glyph in enumerate(text)})

    def lines(self) -> list[Text]:
        return [
            Text.assemble(*(cells.get(column, " ") for column in range(max(cells) + 1)))
            for _, cells in sorted(self._rows.items())
        ]


class _Diagram:
    """Row 0 names the layer, row 2 has the wire, and the rows below the boxes have its detours."""

    def __init__(self, journey: Journey, place: Place | None, canvas: Canvas, facts: int) -> None:
        self._journey = journey
        self._place = place
        self._canvas = canvas
        self._facts = facts
        self._below = 4 + facts
        self._muted = canvas.palette.muted
        self._sheet = _Sheet()

    def _style(self, *places: Place) -> Style:
        return self._canvas.palette.heading if self._place in places else self._muted

    def _box(self, block: _Block, left: int, width: int) -> None:
        is_here = self._place in block.places
        style = self._style(*block.places)
        frame = HEAVY if is_here else THIN
        write = self._sheet.write
        write(1, left, frame.top(width), style)
        facts = [*block.facts, *[""] * self._facts][: self._facts]
        for row, text in enumerate([block.name, *facts], 2):
            write(row, left, frame.side + " " * width + frame.side, style)
            write(row, left + 1, text.center(width), self._muted)
        name_style = style if is_here else Style(bold=self._place is None)
        write(2, left + 1, block.name.center(width), name_style)
        write(self._below - 1, left, frame.bottom(width), style)
        if "next" not in block.places:
            write(2, left + width + 1, frame.outlet, style)

    def _detour(self, start: int, stop: int, row: int, label: str, style: Style) -> None:
        self._sheet.write(row, start, "└" + label.center(stop - start - 1, "─") + "┘", style)

    def _bypass(self, fork: int, join: int, *, is_here: bool) -> None:
        """The residual stream's way around a block."""
        style = self._canvas.palette.heading if is_here else self._muted
        self._sheet.write(2, fork, "┬", style)
        self._sheet.write(
            2, join, "+", self._canvas.palette.active if is_here else Style(bold=True)
        )
        for row in range(3, self._below):
            self._sheet.write(row, fork, "│", style)
            self._sheet.write(row, join, "▲" if row == 3 else "│", style)
        self._detour(fork, join, self._below, "", style)

    def lines(self) -> list[Text]:
        blocks = _blocks(self._journey)
        widths = [max(map(len, [block.name, *block.facts[: self._facts]])) for block in blocks]
        junctions = sum(block.in_layer for block in blocks)
        spare = self._canvas.width - sum(widths) - 3 * len(blocks) + 1 - 3 * junctions
        padding = 2 if spare >= 4 * len(blocks) else 0
        wires = len(blocks) - 1 + junctions
        wire = "─" * min(LONGEST_WIRE, max(0, spare - padding * len(blocks)) // wires)
        write = self._sheet.write
        column = 0
        middles = []
        bypasses: list[tuple[int, int]] = []
        for block, width in zip(blocks, widths, strict=True):
            fork = column + len(wire)
            tip = "─▶" if block.in_layer else "▶"
            arrow = wire + tip if column else ""
            write(2, column, arrow, self._muted)
            column += len(arrow)
            self._box(block, column, width + padding)
            middles.append(column + (width + padding + 1) // 2)
            column += width + padding + 2
            if block.in_layer:
                write(2, column, wire + "▶", self._muted)
                column += len(wire) + 2
                self._bypass(fork, column - 1, is_here=self._place == "add" and not bypasses)
                bypasses.append((fork, column - 1))
        self._name_layer(bypasses[0][0], bypasses[-1][1])
        if self._facts:
            write(self._below, middles[0], "▲", self._muted)
            write(self._below, middles[-1], "│", self._muted)
            label = " it joins the text, and all begins again "
            self._detour(middles[0], middles[-1], self._below + 1, label, self._muted)
        return self._sheet.lines()

    def _name_layer(self, start: int, stop: int) -> None:
        count = len(self._journey.spec.layers)
        label = f" layer {self._journey.layer}, one of {count} "
        across = "━" if self._place == "layers" else "─"
        bracket = "╭" + label.center(stop - start - 1, across) + "╮"
        self._sheet.write(0, start, bracket, self._style("layers"))


def block_diagram(
    journey: Journey, place: Place | None, canvas: Canvas, *, detailed: bool = False
) -> list[Text]:
    if canvas.width < NARROWEST_DIAGRAM:
        return [strip(journey, place, canvas)]
    return _Diagram(journey, place, canvas, 3 if detailed else 0).lines()
