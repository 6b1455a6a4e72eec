"""Loads a model for a command that only reads with it, and says which it is."""

from collections.abc import Collection
from dataclasses import replace

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.kinds import DECODERS
from glasschat.engine.options import ModelInfo
from glasschat.engine.steps import Prompt
from glasschat.tui.commands.output import note_control_tokens, notice, progress
from glasschat.tui.settings import Setup
from glasschat.weights.spec import Kind
lazy from glasschat.engine.api import Model
lazy from glasschat.engine.encoders.api import EncoderModel
lazy from glasschat.engine.loader import as_decoder, load_any


def announce(info: ModelInfo, prompt: Prompt) -> None:
    notice(info.label)
    for message in info.notices:
        notice(message)
    if isinstance(prompt, str):
        note_control_tokens(prompt, info.controls)


def load_for_reading(
    setup: Setup, prompt: Prompt, edits: ModelEdits, kinds: Collection[Kind]
) -> Model | EncoderModel:
    """For commands that only read `prompt`, and so need no draft model."""
    model = load_any(replace(setup.options, draft="off"), progress, kinds)
    if edits:
        model = as_decoder(model).with_edits(edits, progress)
    announce(model.info, prompt)
    return model


def load_plainly(setup: Setup, prompt: Prompt = "", edits: ModelEdits = UNEDITED) -> Model:
    return as_decoder(load_for_reading(setup, prompt, edits, DECODERS))
