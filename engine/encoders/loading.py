"""Gives each half of a checkpoint its backend, and makes a model of them."""

from dataclasses import replace
from typing import NamedTuple

from glasschat.engine.api import Model
from glasschat.engine.backends.base import Backend
from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.backends.cpu.quantise.loading import loading_weights
from glasschat.engine.encoders.api import EncoderModel
from glasschat.engine.encoders.encoder import EncoderRunner
from glasschat.engine.encoders.prompting import SourcePrompter
from glasschat.engine.encoders.runner import CrossRunner
from glasschat.engine.guessing.speculator import Speculator
from glasschat.engine.options import ModelInfo, ModelOptions
from glasschat.engine.sampling.settings import suggested_by
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter
from glasschat.weights.encoders.spec import IN_ENCODER, EncoderDecoderSpec
lazy from glasschat.engine.encoders.cpu import CpuHalf
lazy from glasschat.engine.encoders.eager import TorchHalf


class Hardware(NamedTuple):
    device: str | None  # torch's; None stands for the cpu backend
    threads: int

    def load(self, half: Checkpoint, report: Reporter) -> Backend:
        if self.device is not None:
            return TorchHalf(half, self.device, self.threads, report)
        with loading_weights(half, "exact", self.threads, lambda _: [], report) as weights:
            return CpuHalf(half, weights, choose_isa(), self.threads, report)


def with_encoder(
    info: ModelInfo,
    checkpoint: Checkpoint,
    tokenizer: Tokenizer,
    options: ModelOptions,
    hardware: Hardware,
    report: Reporter,
) -> Model | EncoderModel:
    spec = checkpoint.spec
    frame = checkpoint.text.frame
    if frame is None:
        raise UsageError(f"That tokenizer is not one for {spec.family}. Leave out --tokenizer.")
    if not isinstance(spec, EncoderDecoderSpec):
        encoder = EncoderRunner(checkpoint, hardware.load(checkpoint, report), info.context)
        info = replace(info, chat=False, mask=frame.mask)
        return EncoderModel(info, checkpoint, tokenizer, encoder, special=options.special)

    if options.draft not in ("auto", "off"):
        raise UsageError(f"No model can draft for {info.name}. Use --draft auto.")
    tensors = {name: checkpoint.tensors[IN_ENCODER + name] for name in spec.encoder.tensor_shapes()}
    first = replace(checkpoint, spec=spec.encoder, tensors=tensors)
    second = replace(checkpoint, spec=spec.decoder)
    encoder = EncoderRunner(first, hardware.load(first, report), info.context)
    runner = CrossRunner(second, hardware.load(second, report), encoder)
    info = replace(
        info,
        chat=True,
        # As in transformers: a translation is wanted at its likeliest, unless its makers sample.
        sampling=suggested_by({"do_sample": False, **checkpoint.text.generation}),
        cache_bytes_per_token=runner.backend.cache_bytes_per_token,
    )
    guesses = options.draft == "auto" and hardware.device is None
    prompter = SourcePrompter(info, runner, tokenizer, special=options.special)
    return Model(info, runner, tokenizer, prompter, Speculator(tokenizer) if guesses else None)
