"""What the views' commands share: reading a text, and giving lines, JSON or a picture."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import click
lazy from rich.text import Text

from glasschat.engine.kinds import DECODERS
from glasschat.engine.parts import parse_layer_and_head
from glasschat.engine.steps import Prompt
from glasschat.tui.commands import inputs, options
from glasschat.tui.commands.loading import load_for_reading
from glasschat.tui.commands.output import (
    candidate_json,
    emit,
    notice,
    progress,
    refuse_existing,
    show,
    terminal_canvas,
)
from glasschat.tui.settings import edits_from
from glasschat.weights.common.atomic import write_file
from glasschat.weights.common.errors import UsageError
from glasschat.weights.spec import Kind
lazy from glasschat.engine.api import Model
lazy from glasschat.engine.encoders.api import EncoderModel
lazy from glasschat.engine.inspection.inspector import Inspector
lazy from glasschat.engine.inspection.maps import Pair
lazy from glasschat.engine.loader import as_decoder
lazy from glasschat.tui.drawing.canvas import Canvas
lazy from glasschat.tui.drawing.palette import Palette
lazy from glasschat.tui.drawing.picture import check_picture_name, to_svg

PICTURE_SIZE = 150, 42

result_options = options.together(
    options.json_option,
    click.option(
        "--picture", type=options.FILE, metavar="FILE.svg", help="Save the view as a picture."
    ),
    options.force_option,
    options.model_options,
)
view_options = options.together(
    options.text_options, options.messages_option, result_options, options.edit_options
)
target_options = options.together(
    click.option("--target", metavar="TOKEN", help='Its text, such as " Mary", or #id.'),
    click.option("--against", metavar="TOKEN", help="The token to set it against."),
)
head_options = options.together(
    click.option("--layer", type=int, metavar="L", help="From 0."),
    click.option("--head", metavar="H|L.H", help="From 0; or with its layer, as in 9.6."),
)


def layer_and_head(layer: int | None, head: str | None) -> tuple[int | None, int | None]:
    if head is None:
        return layer, None
    if head.strip().removeprefix("-").isdecimal() and len(head) < 10:
        return layer, int(head)
    named = parse_layer_and_head(head)
    if layer not in (None, named[0]):
        raise UsageError(f"--head {head} is in another layer than --layer {layer}. Give only one.")
    return named


def pair_json(pair: Pair) -> dict[str, Any]:
    return {
        "target": candidate_json(pair.target),
        "against": pair.against and candidate_json(pair.against),
    }


class View:
    """One run of a command. All that can be refused without the model is refused at once."""

    def __init__(self, flags: dict[str, Any], kinds: Collection[Kind] = DECODERS) -> None:
        self._kinds = kinds
        self.as_json: bool = flags.pop("as_json")
        self._picture: Path | None = flags.pop("picture")
        self._force: bool = flags.pop("force")
        self.prompt: Prompt = ""
        if "messages" in flags:
            self.prompt = inputs.read_text_or_chat(*map(flags.pop, ("text", "file", "messages")))
        self.setup = options.setup_from(flags)
        self.edits = edits_from(options.given(flags))
        if self._picture:
            check_picture_name(self._picture)
            refuse_existing(self._picture, force=self._force)

    @cached_property
    def any_model(self) -> Model | EncoderModel:
        return load_for_reading(self.setup, self.prompt, self.edits, self._kinds)

    @property
    def model(self) -> Model:
        return as_decoder(self.any_model)

    @cached_property
    def inspector(self) -> Inspector:
        return Inspector(self.model, self.prompt, progress)

    @property
    def pieces(self) -> list[bytes]:
        return [self.model.tokenizer.piece(token) for token in self.inspector.ids]

    @property
    def canvas(self) -> Canvas:
        return Canvas(*PICTURE_SIZE, Palette()) if self._picture else terminal_canvas()

    def present(
        self,
        draw: Callable[[Canvas], Sequence[Text]],
        objects: Iterable[dict[str, Any]],
        title: str = "",
    ) -> None:
        if self.as_json:
            for fields in objects:
                emit(**fields)
        if self._picture:
            picture = to_svg(draw(self.canvas), self.canvas, title or self.any_model.info.label)
            write_file(self._picture, picture, overwrite=self._force)
            notice(f"Saved {self._picture}.")
        elif not self.as_json:
            show(draw(self.canvas))
