"""What comes next, and why. See docs/python.md.

from glasschat.engine import Message, load

model = load("HuggingFaceTB/SmolLM2-135M-Instruct")
for step in model.generate([Message("user", "Name a colour.")], temperature=0):
    print(step.text, step.logprob, [candidate.text for candidate in step.top])
"""

from pathlib import Path
from typing import Any

from glasschat.engine.edits import ModelEdits
from glasschat.engine.options import ModelInfo, ModelOptions
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Candidate, Message, Step, ToolCall
from glasschat.engine.text.message_files import read_messages
from glasschat.engine.tools.definitions import ToolChoice
from glasschat.weights.common.errors import CheckpointError, GlasschatError, UsageError
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress
lazy from glasschat.engine.api import Model
lazy from glasschat.engine.encoders.api import EncoderModel
lazy from glasschat.engine.inspection.encoders import attention_map
lazy from glasschat.engine.inspection.inspector import (
    Inspector,
    compare,
    head_profiles,
    neighbours,
    word_drift,
    word_map,
)
lazy from glasschat.engine.inspection.maps import Comparison, Lens, Pushes, Sweep, Why
lazy from glasschat.engine.loader import load_encoder_model, load_model
lazy from glasschat.weights.formats.control_vector import ControlVector

__all__ = [
    "Candidate",
    "CheckpointError",
    "Comparison",
    "ControlVector",
    "EncoderModel",
    "GlasschatError",
    "Inspector",
    "Lens",
    "Message",
    "ModelEdits",
    "ModelInfo",
    "Progress",
    "Pushes",
    "Sampling",
    "Step",
    "Sweep",
    "ToolCall",
    "ToolChoice",
    "UsageError",
    "Why",
    "attention_map",
    "compare",
    "head_profiles",
    "load",
    "load_encoder",
    "neighbours",
    "read_messages",
    "word_drift",
    "word_map",
]


def load(
    model: str | Path | None = None, *, report: Reporter = ignore_progress, **options: Any
) -> Model:
    """Load a model. The options are the fields of `ModelOptions`, named as on the command line."""
    return load_model(ModelOptions(model, **options), report)


def load_encoder(
    model: str | Path, *, report: Reporter = ignore_progress, **options: Any
) -> EncoderModel:
    """Load BERT, DistilBERT or RoBERTa, with the options of `load`."""
    return load_encoder_model(ModelOptions(model, **options), report)
