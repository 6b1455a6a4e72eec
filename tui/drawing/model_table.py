"""The table of models, for the picker and for `glasschat models`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from glasschat.engine.options import Available
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.text import meter, one_line, size_label
from glasschat.weights.common.system.shell import with_slashes
from glasschat.weights.sources.recommended import RANDOM, REAL

CURRENT_MARK = "●"
SUGGESTED_MARK = "★"
UNTESTED_MARK = "†"
LEGEND = (
    f"{SUGGESTED_MARK} suggested for this machine. "
    f"{UNTESTED_MARK} only its architecture is checked."
)
CHECKS = {
    REAL: "Checked on its real weights.",
    RANDOM: "Its real weights are untested: its architecture is checked on random ones.",
}
KINDS = {
    "chat": "A chat model.",
    "base": "A base model: it continues text.",
    "unknown": "Chat or base: unknown.",
    "encoder": "An encoder: it fills in masks or classifies, and writes nothing.",
    "enc-dec": "An encoder-decoder: it answers one message at a time.",
}
ABSENCES = {"to download": "↓ to download", "server": "on the server"}  # by source
FIT_MARKS = {"fits": "✓", "too large": "✗", "may not fit": "?"}
ESSENTIAL = ("kind", "status", "size", "memory")
OPTIONAL = ("needs", "checked on", "from", "licence", "share of free memory")  # as room allows
ORDER = (*ESSENTIAL, "needs", "share of free memory", "checked on", "from", "licence")
RIGHT_ALIGNED = ("size", "needs")
MUTED = ("checked on", "from", "licence")
NARROWEST_NAME = 12
WIDEST_NAME = 48  # where names are kept whole, a longer one pushes only its own row along
METER_WIDTH = 20


def short_names(models: Sequence[Available]) -> list[str]:
    """Each without its owner. Those that share a name get what sets them apart, in brackets."""
    names = [PurePosixPath(model.name).name or model.name for model in models]
    namesakes = defaultdict(list)
    for name, model in zip(names, models, strict=True):
        namesakes[name.casefold()].append(model)
    labels = []
    for name, model in zip(names, models, strict=True):
        others = [other for other in namesakes[name.casefold()] if other is not model]
        labels.append(f"{name} ({_difference(model, others)})" if others else name)
    return labels


def _difference(model: Available, others: list[Available]) -> str:
    shared = {part for other in others for part in _origin(other)}
    return next((part for part in _origin(model) if part not in shared), model.model)


def _origin(model: Available) -> list[str]:
    """Where it comes from, in parts: the most telling first."""
    owners = model.name.split("/")[:-1]
    folders = with_slashes(model.model).replace("/models--", "/").replace("--", "/").split("/")
    return [part for part in (*owners, model.source, *folders) if part]


def _status(model: Available) -> str:
    if model.downloaded:
        return "✓ downloaded"
    return ABSENCES.get(model.source, f"✗ {model.source}")


def _needs(model: Available) -> str:
    return f"~{size_label(model.memory)}" if model.estimated else size_label(model.memory)


def _kind(model: Available) -> str:
    if model.kind != "decoder":
        return "encoder" if model.kind == "encoder" else "enc-dec"
    return {True: "chat", False: "base", None: "unknown"}[model.chat]


def _cells(model: Available, free: int) -> dict[str, str]:
    """What is not known is left out."""
    cells = {
        "kind": _kind(model),
        "status": _status(model),
        "checked on": model.checked_on,
        "from": "Hugging Face" if model.source == "to download" else model.source,
        "licence": one_line(model.licence, 20),
    }
    if model.size:
        cells["size"] = size_label(model.size)
    if model.fit:
        cells["memory"] = f"{FIT_MARKS.get(model.fit, '!')} {model.fit}"
        cells["needs"] = _needs(model)
        cells["share of free memory"] = meter(model.memory / max(free, 1), METER_WIDTH)
    return cells


def _marked(name: str, model: Available) -> str:
    marks = [UNTESTED_MARK] if model.checked_on == RANDOM else []
    if model.suggested:
        marks.append(SUGGESTED_MARK)
    return f"{name} {''.join(marks)}" if marks else name


def _shorten(text: str, width: int) -> str:
    """From the middle, since names tend to differ at their ends."""
    if cell_len(text) <= width:
        return text
    tail = set_cell_size(text[::-1], width // 2)[::-1]
    return f"{set_cell_size(text, width - 1 - width // 2)}…{tail}"


def _pad(text: str, width: int, *, right: bool = False) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if right else text + padding


def model_table(
    models: Sequence[Available],
    names: Sequence[str],
    free: int,
    width: int,
    palette: Palette,
    *,
    whole_names: bool = False,
) -> list[Text]:
    """A heading, then a row for each model. With `whole_names`, a row may exceed the width."""
    names = [_marked(one_line(name), model) for name, model in zip(names, models, strict=True)]
    cells = [_cells(model, free) for model in models]
    gap = " " * (2 if width < 150 else 3)
    widths = {
        column: max(map(cell_len, [column, *(row.get(column, "") for row in cells)]))
        for column in ORDER
    }
    room = width - len(f"{CURRENT_MARK} ") - sum(widths[column] + len(gap) for column in ESSENTIAL)
    name_width = max(map(cell_len, ["model", *names]))
    name_width = min(name_width, max(room, NARROWEST_NAME))
    if whole_names:
        name_width = min(name_width, WIDEST_NAME)
    room -= name_width
    shown = set(ESSENTIAL)
    for column in OPTIONAL:
        room -= widths[column] + len(gap)
        if room >= 0:
            shown.add(column)

    def line(mark: str, name: str, row: dict[str, str]) -> Text:
        text = Text(no_wrap=True)
        name = name if whole_names else _shorten(name, name_width)
        text.append(f"{mark:1} {_pad(name, name_width)}", palette.heading if mark else "")
        for column in filter(shown.__contains__, ORDER):
            cell = _pad(row.get(column, ""), widths[column], right=column in RIGHT_ALIGNED)
            text.append(gap + cell, palette.muted if column in MUTED else "")
        text.highlight_regex(f"▰+|↓ to download|{SUGGESTED_MARK}", str(palette.accent))
        text.highlight_regex("▱+", str(palette.muted))
        text.rstrip()
        return text

    heading = Text(line("", "model", {column: column for column in ORDER}).plain, palette.muted)
    marks = [CURRENT_MARK if model.current else "" for model in models]
    return [heading, *map(line, marks, names, cells, strict=True)]


def model_summary(model: Available) -> str:
    """Its row, in words."""
    sentences = [KINDS[_kind(model)]]
    if model.source == "to download":
        amount = size_label(model.size) if model.size else "it"
        sentences.append(f"Choosing it downloads {amount}.")
    if model.fit.startswith("fits at"):
        precision = model.fit.removeprefix("fits at ")
        sentences.append(f"It fits only with --precision {precision}, in {_needs(model)}.")
    elif model.fit == "too large":
        sentences.append(f"It needs at least {_needs(model)} of memory.")
    elif model.fit:
        sentences.append(f"It needs {_needs(model)} of memory.")
    if model.checked_on:
        sentences.append(CHECKS[model.checked_on])
    if model.licence:
        sentences.append(f"Licence: {one_line(model.licence, 40)}.")
    return " ".join(sentences)
