"""Turns options into a running model: which backend, which precision, and whether it fits."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from glasschat.engine.api import Model
from glasschat.engine.backends.base import Backend
from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.backends.cpu.quantise.layouts import keeps_blocks
from glasschat.engine.backends.cpu.quantise.loading import loading_weights, needs_converting
from glasschat.engine.cache import Cache
from glasschat.engine.footprint import (
    USUAL_CONTEXT,
    check_could_fit,
    check_fits,
    default_context,
    footprint,
    precisions_of,
    usual_precision,
)
from glasschat.engine.generation.prompting import Prompter
from glasschat.engine.guessing.draft import Draft
from glasschat.engine.guessing.speculator import Speculator
from glasschat.engine.kinds import ANY_KIND, DECODERS, WRITERS, check_kind
from glasschat.engine.machine import usable_cores
from glasschat.engine.options import ModelInfo, ModelOptions
from glasschat.engine.runner import Runner
from glasschat.engine.sampling.settings import suggested_by
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.checkpoint import Checkpoint, open_checkpoint
from glasschat.weights.common.errors import CheckpointError, GlasschatError, UsageError
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.sources.catalogue import downloaded_folders
from glasschat.weights.spec import Kind
lazy from glasschat.engine.backends.cpu.backend import CpuBackend
lazy from glasschat.engine.backends.eager.backend import TorchBackend
lazy from glasschat.engine.encoders.api import EncoderModel
lazy from glasschat.engine.encoders.loading import Hardware, with_encoder
lazy from glasschat.engine.generation.remote import RemoteModel

SHARING_MEMORY = ("cpu", "mps")  # torch devices that use the computer's own memory
DRAFT_PRECISION = "q4"
LARGEST_DRAFT = 0.15  # as a share of the main model; a larger one costs more than it saves


def open_model(options: ModelOptions, report: Reporter) -> Model | RemoteModel:
    if options.server is None:
        return load_model(options, report)
    return RemoteModel(options)


def open_files(
    options: ModelOptions,
    report: Reporter,
    before_download: Callable[[Checkpoint], None] | None = None,
) -> tuple[Checkpoint, Tokenizer]:
    if options.server is not None:
        raise UsageError("A server cannot supply this. Leave out --server to load a model here.")
    checkpoint = open_checkpoint(
        options.model_to_open(report),
        revision=options.revision,
        adapter=options.adapter,
        tokenizer=options.tokenizer,
        chat_template=options.chat_template,
        report=report,
        before_download=before_download,
    )
    tokenizer = Tokenizer(checkpoint.text)
    if tokenizer.size > checkpoint.spec.vocab_size:
        tokenizer.limit_to(checkpoint.spec.vocab_size)
    return checkpoint, tokenizer


def load_model(options: ModelOptions, report: Reporter, kinds: Collection[Kind] = WRITERS) -> Model:
    model = load_any(options, report, kinds)
    assert isinstance(model, Model)
    return model


def as_decoder(model: Model | EncoderModel) -> Model:
    check_kind(model.info.name, model.checkpoint.spec, DECODERS)
    assert isinstance(model, Model)
    return model


def load_encoder_model(options: ModelOptions, report: Reporter) -> EncoderModel:
    model = load_any(options, report, ["encoder"])
    assert not isinstance(model, Model)
    return model


def load_any(
    options: ModelOptions, report: Reporter, kinds: Collection[Kind] = ANY_KIND
) -> Model | EncoderModel:
    """A model of another kind than those is refused, before its weights are downloaded."""
    device = _torch_device(options)
    in_own_memory = device is None or device.startswith(SHARING_MEMORY)

    def check_outline(outline: Checkpoint) -> None:
        check_kind(outline.name, outline.spec, kinds)
        if in_own_memory:
            check_could_fit(outline, options.context or USUAL_CONTEXT)

    checkpoint, tokenizer = open_files(options, report, check_outline)
    spec = checkpoint.spec
    check_kind(checkpoint.name, spec, kinds)
    context = options.context or default_context(spec)
    if context > spec.max_context:
        raise UsageError(
            f"{checkpoint.name} reads at most {spec.max_context:,} tokens. Lower --context."
        )
    threads = options.threads or usable_cores()
    precision = _precision(options.precision, checkpoint, device)
    if in_own_memory:
        check_fits(checkpoint, precision, context, on_torch=device is not None)
    info = ModelInfo(
        name=checkpoint.name,
        backend="cpu" if device is None else "torch",
        precision=precision,
        context=context,
        chat=checkpoint.text.chat_template is not None,
        sampling=suggested_by(checkpoint.text.generation),
        vocabulary=tokenizer.fingerprint,
        vocab_size=tokenizer.size,
        spec=spec,
        controls=() if options.special else tuple(tokenizer.controls),
        notices=checkpoint.text.notices,
    )
    if spec.kind != "decoder":
        return with_encoder(info, checkpoint, tokenizer, options, Hardware(device, threads), report)
    if device is None:
        backend = _cpu_backend(checkpoint, precision, tokenizer, threads, report)
    else:
        backend = TorchBackend(checkpoint, precision, device, threads, report)
    speculator, draft = None, None
    if options.draft != "off" and (device is None or options.draft != "auto"):
        speculator, draft = _speculator(options.draft, checkpoint, tokenizer, backend, report)
    info = replace(
        info,
        draft=draft,
        cache_bytes_per_token=backend.cache_bytes_per_token,
        state_bytes=backend.state_pool.layout.nbytes,
    )
    prompter = Prompter(info, checkpoint.text, tokenizer, special=options.special)
    return Model(info, Runner(checkpoint, backend), tokenizer, prompter, speculator)


def _precision(wanted: str, checkpoint: Checkpoint, device: str | None) -> str:
    if wanted == "auto":
        return usual_precision(checkpoint, device)
    if wanted not in precisions_of(checkpoint.spec):
        raise UsageError(
            f"{checkpoint.name} is an {checkpoint.spec.kind}, and those do not run at {wanted}. "
            "Use --precision exact."
        )
    return wanted


def _torch_device(options: ModelOptions) -> str | None:
    """None stands for the cpu backend. No GPU is taken unasked: that path is untested."""
    if options.on_accelerator:
        return options.device
    return "cpu" if options.backend == "torch" else None


def _cpu_backend(
    checkpoint: Checkpoint, precision: str, tokenizer: Tokenizer, threads: int, report: Reporter
) -> Backend:
    isa = choose_isa()
    with loading_weights(checkpoint, precision, threads, tokenizer.document, report) as weights:
        return CpuBackend(checkpoint.spec, weights, isa, threads, report)


def _speculator(
    wanted: str, main: Checkpoint, tokenizer: Tokenizer, backend: Backend, report: Reporter
) -> tuple[Speculator, str | None]:
    def share(draft: Checkpoint) -> float:
        return footprint(draft, DRAFT_PRECISION, 0) / footprint(main, backend.precision, 0)

    def same_vocabulary(draft: Checkpoint) -> bool:
        identical = draft.text.tokenizer_json == main.text.tokenizer_json
        return identical or Tokenizer(draft.text).fingerprint == tokenizer.fingerprint

    def holds_up(draft: Checkpoint) -> bool:
        """A quantised file starts at once, and is not kept waiting for a draft unasked."""
        return keeps_blocks(main, backend.precision) and needs_converting(draft, DRAFT_PRECISION)

    def report_draft(progress: Progress) -> None:
        report(progress._replace(task=f"Draft model: {progress.task}"))

    def load(draft: Checkpoint) -> tuple[Speculator, str]:
        check_fits(draft, DRAFT_PRECISION, 0, on_torch=False)
        small = _cpu_backend(draft, DRAFT_PRECISION, tokenizer, backend.threads, report_draft)
        cache = Cache(Runner(draft, small))
        return Speculator(tokenizer, Draft(cache, share(draft))), draft.name

    if wanted != "auto":
        could_fit = partial(check_could_fit, context=0)
        named = open_checkpoint(wanted, report=report, before_download=could_fit)
        if not same_vocabulary(named):
            raise CheckpointError(
                f"{named.name} has another vocabulary than {main.name}, so it cannot draft for it. "
                "Name a smaller model of the same family, or use --draft auto."
            )
        return load(named)
    for name, spec in downloaded_folders():
        with suppress(GlasschatError):
            if spec.family == main.spec.family and 2 * spec.parameters < main.spec.parameters:
                draft = open_checkpoint(name)
                if share(draft) <= LARGEST_DRAFT and not holds_up(draft) and same_vocabulary(draft):
                    return load(draft)
    return Speculator(tokenizer), None
