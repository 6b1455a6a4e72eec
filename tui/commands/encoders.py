"""`glasschat fill` and `glasschat classify`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from glasschat.tui.commands import options
from glasschat.tui.commands.inputs import read_input
from glasschat.tui.commands.loading import announce
from glasschat.tui.commands.output import candidate_json, emit, progress, show, terminal_canvas
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.encoders.api import EncoderModel
lazy from glasschat.engine.encoders.results import Verdict
lazy from glasschat.engine.loader import load_encoder_model
lazy from glasschat.tui.drawing.verdict import verdict_lines

USUAL_FILLER = "google-bert/bert-base-uncased"
USUAL_CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def _load(flags: dict[str, Any], text: str, example: str) -> EncoderModel:
    """The usual model is one for chatting, so it is no default here."""
    wanted = options.setup_from(flags).options
    if wanted.model is None:
        raise UsageError(f"Name an encoder with -m, such as: -m {example}")
    model = load_encoder_model(wanted, progress)
    announce(model.info, text)
    return model


@click.command()
@options.text_options
@options.top_option
@options.json_option
@options.model_options
def fill(text: str | None, file: Sequence[Path], top: int, as_json: bool, **flags: Any) -> None:
    """Show the candidates for each mask in TEXT, such as BERT's [MASK]."""
    text = read_input(text, file)
    model = _load(flags, text, USUAL_FILLER)
    verdict = model.filled(text, top)
    if not as_json:
        show(verdict_lines(verdict, terminal_canvas()))
        return
    for position, candidates in verdict.blanks:
        emit(position=position, top=[candidate_json(candidate) for candidate in candidates])


@click.command()
@options.text_options
@options.json_option
@options.model_options
def classify(text: str | None, file: Sequence[Path], as_json: bool, **flags: Any) -> None:
    """Show the probability of each of an encoder's labels, for TEXT."""
    text = read_input(text, file)
    labels = _load(flags, text, USUAL_CLASSIFIER).classify(text)
    if not as_json:
        show(verdict_lines(Verdict((), labels=labels), terminal_canvas()))
        return
    for label in labels:
        emit(**label._asdict())
