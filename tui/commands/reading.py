"""`glasschat tokenize` and `glasschat score`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
lazy from rich.text import Text

from glasschat.engine.steps import perplexity
from glasschat.tui.commands import options
from glasschat.tui.commands.inputs import read_input, read_text_or_chat
from glasschat.tui.commands.output import (
    candidate_json,
    emit,
    load_plainly,
    note_control_tokens,
    notice,
    progress,
    show,
    terminal_width,
    write,
)
from glasschat.tui.settings import edits_from
from glasschat.tui.text import plural, token_label
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.text.tokenizer import Tokenizer
lazy from glasschat.tui.drawing.palette import Palette
lazy from glasschat.tui.drawing.tokens import COLOURINGS, TokenFlow, flowing_label, legend
lazy from glasschat.weights.checkpoint import open_text


@click.command()
@options.text_options
@options.json_option
@options.model_options
def tokenize(text: str | None, file: Sequence[Path], as_json: bool, **flags: Any) -> None:
    """Show the tokens of TEXT."""
    wanted, text = options.setup_from(flags).options, read_input(text, file)
    setup = open_text(
        wanted.model_to_open(progress),
        adapter=wanted.adapter,
        revision=wanted.revision,
        tokenizer=wanted.tokenizer,
        report=progress,
    )
    tokenizer = Tokenizer(setup)
    ids = tokenizer.document(text, controls=wanted.special)
    if not wanted.special:
        note_control_tokens(text, tokenizer.controls)

    def line(token: int) -> str:
        if as_json:
            return json.dumps({"type": "token", "id": token, "text": tokenizer.text(token)}) + "\n"
        return f"{token:>7}  {token_label(tokenizer.piece(token))}\n"

    lines = {token: line(token) for token in set(ids)}
    write("".join(lines[token] for token in ids))
    if not as_json:
        notice(plural(len(ids), "token"))


@click.command()
@options.text_options
@options.messages_option
@options.top_option
@options.json_option
@options.model_options
@options.edit_options
def score(
    text: str | None,
    file: Sequence[Path],
    messages: Sequence[Path],
    as_json: bool,
    top: int,
    **flags: Any,
) -> None:
    """Show how probable each token of TEXT was."""
    setup, prompt = options.setup_from(flags), read_text_or_chat(text, file, messages)
    model = load_plainly(setup, prompt, edits_from(options.given(flags)))
    ids, total = model.text_ids(prompt), 0.0
    if len(ids) < 2:
        raise UsageError(
            "The text is one token, and the first has no probability. Give a longer text."
        )
    if len(ids) > model.info.context:
        notice(
            f"Its {len(ids):,} tokens are read in overlapping windows of {model.info.context:,}."
        )
    palette, colouring = Palette(), COLOURINGS[0]
    flow = TokenFlow(terminal_width(), [flowing_label(model.tokenizer.piece(ids[0]))])
    styles, shown = [palette.muted], 0
    for step in model.score(ids, top if as_json else 0):
        total += step.logprob
        if as_json:
            emit(
                type="token",
                **candidate_json(step.chosen),
                rank=step.rank,
                top=[candidate_json(c) for c in step.top],
            )
            continue
        flow.extend([flowing_label(step.chosen.piece)])
        styles.append(colouring.style(step, palette))
        if shown < len(flow) - 1:
            show(flow.line(row, styles.__getitem__) for row in range(shown, len(flow) - 1))
            shown = len(flow) - 1
    result = perplexity(total, len(ids) - 1)
    if as_json:
        emit(type="end", perplexity=result)
    else:
        key = legend("model probability", colouring.legend, palette.surprise, palette)
        summary = Text(f"perplexity {result:.2f} over {plural(len(ids) - 1, 'token')}")
        show([flow.line(shown, styles.__getitem__), Text(), key, summary])
