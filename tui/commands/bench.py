"""`glasschat bench`"""

from typing import Any

import click

from glasschat.engine.generation.tally import MOST_IN_BATCH
from glasschat.tui.commands import options
from glasschat.tui.commands.loading import load_plainly
from glasschat.tui.commands.output import emit, write
lazy from glasschat.engine.speed import measure_speed


@click.command()
@click.option("--prompt-tokens", type=click.IntRange(0), default=512, show_default=True)
@click.option("--new-tokens", type=click.IntRange(0), default=128, show_default=True)
@click.option(
    "--depth",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Tokens already in the cache.",
)
@click.option(
    "--sequences",
    type=click.IntRange(1, MOST_IN_BATCH),
    default=1,
    show_default=True,
    help="How many to decode at once.",
)
@options.json_option
@options.model_options
def bench(
    prompt_tokens: int, new_tokens: int, depth: int, sequences: int, as_json: bool, **flags: Any
) -> None:
    """Measure speed, with probabilities on and without speculation."""
    model = load_plainly(options.setup_from(flags))
    speed = measure_speed(model, prompt_tokens, new_tokens, depth, sequences=sequences)
    if as_json:
        emit(
            **speed._asdict(),
            backend=model.info.backend,
            precision=model.info.precision,
            threads=model.backend.threads,
        )
    else:
        write(f"prefill {speed.prefill_tokens_per_second:9,.1f} tokens a second\n")
        write(f"decode  {speed.decode_tokens_per_second:9,.1f} tokens a second\n")
