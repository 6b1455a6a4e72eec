"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from glasschat.engine.options import BACKENDS, DEFAULT_MODEL, PRECISIONS
from glasschat.engine.sampling.settings import PRESETS, SETTINGS, spelled, with_preset
from glasschat.tui.commands.inputs import read_source
from glasschat.tui.settings import CONSTRAINTS, Setup, is_inline_schema, load_settings

FILE = click.Path(path_type=Path, allow_dash=True, readable=False)


def together[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def only_one(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """For an input that people may expect to add up: taking the last would drop the others."""
    if len(values) > 1:
        raise click.BadParameter("it takes only one.")
    return values[0] if values else None


def _sampling_option(name: str) -> Callable[[Any], Any]:
    setting = SETTINGS[name]
    kinds: dict[type, dict[str, Any]] = {
        int: {"type": int, "metavar": "N"},
        float: {"type": float, "metavar": "X"},
        bool: {"type": bool, "metavar": "on|off"},
        tuple: {"multiple": True},
    }
    details = kinds.get(setting.kind, {})
    if name == "json_schema":
        details = {"type": click.Path(allow_dash=True, readable=False), "metavar": "FILE|JSON"}
    return click.option(
        f"--{spelled(name)}",
        help=f"{setting.help} Repeatable." if setting.kind is tuple else setting.help,
        **details,
    )


source_options = together(
    click.option(
        "-m",
        "--model",
        help=f"A Hugging Face id, a folder or a .gguf file. Default: {DEFAULT_MODEL}.",
    ),
    click.option("--revision", help="A branch, tag or commit of a Hugging Face model."),
    click.option("--tokenizer", help="A folder or model to take the tokenizer from."),
)
model_options = together(
    source_options,
    click.option(
        "--adapter",
        multiple=True,
        callback=only_one,
        help="A PEFT LoRA adapter: a folder or a Hugging Face id.",
    ),
    click.option("--chat-template", metavar="FILE", help="A Jinja chat template."),
    click.option("--backend", type=click.Choice(BACKENDS, case_sensitive=False)),
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS, case_sensitive=False),
        help="auto is exact up to 1 GB of weights, then q8.",
    ),
    click.option("--device", help="Run on a GPU, with the torch backend: cuda or mps."),
    click.option("--threads", type=int, metavar="N", help="Default: the physical cores, up to 16."),
    click.option(
        "--context", type=int, metavar="N", help="Default: the model's most, up to 8,192."
    ),
    click.option(
        "--draft",
        metavar="auto|off|MODEL",
        help="Speculative decoding. It never changes the reply.",
    ),
    click.option(
        "--special/--no-special",
        default=None,
        help="In raw text, read a control token's spelling as that token.",
    ),
)
setting_options = together(
    click.option(
        "--preset",
        type=click.Choice(list(PRESETS), case_sensitive=False),
        help="A set of sampling settings.",
    ),
    *map(_sampling_option, SETTINGS),
)
sampling_options = together(
    click.option("--server", metavar="URL", help="Use an OpenAI-compatible server."),
    click.option("--system", help="A system prompt, or the name of a saved one."),
    click.option(
        "--raw/--no-raw", default=None, help="Continue the text as it is, with no chat template."
    ),
    setting_options,
)
text_options = together(
    click.argument("text", required=False),
    click.option(
        "-f",
        "--file",
        type=FILE,
        metavar="FILE",
        multiple=True,
        help="Read text from a UTF-8 file. Repeatable.",
    ),
)
messages_option = click.option(
    "--messages",
    type=FILE,
    metavar="FILE",
    multiple=True,
    help="Earlier messages: JSON, JSON lines or an export. Repeatable.",
)
edit_options = together(
    click.option(
        "--off",
        multiple=True,
        metavar="PART",
        help="Zero a part's output: 9.6 (a head), 9.attention or 9.mlp. Repeatable.",
    ),
    click.option("--scale", multiple=True, metavar="PART=X", help="Multiply it. Repeatable."),
    click.option(
        "--steer",
        multiple=True,
        callback=only_one,
        metavar="FILE",
        help="Add a control vector, in llama.cpp's format. `glasschat steer` makes one.",
    ),
    click.option("--steer-strength", type=float, metavar="X", help="Its factor. Default: 1."),
)
force_option = click.option("--force", is_flag=True, help="Overwrite FILE if it exists.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
top_option = click.option(
    "--top", type=click.IntRange(0), default=10, metavar="N", help=SETTINGS["top"].help
)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were really given, with files read."""
    flags = {name: value for name, value in flags.items() if value not in (None, ())}
    for name in CONSTRAINTS:
        if flags.get(name) == "":  # lifts one that a chat or the settings file has
            flags[name] = None
    if flags.get("json_schema") and not is_inline_schema(flags["json_schema"]):
        flags["json_schema"] = read_source(Path(flags["json_schema"]))
    return with_preset(flags)


def saving_is_off() -> bool:
    """Whether --no-save came before the command."""
    return bool(click.get_current_context().find_root().params.get("no_save"))


def setup_from(flags: dict[str, Any]) -> Setup:
    return load_settings().setup(given(flags))
