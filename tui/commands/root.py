"""The `glasschat` command: the app by default, and the exit status of everything."""

import gc
import os
import sys
from pathlib import Path
from typing import Any

import click
from click.shell_completion import get_completion_class

from glasschat.tui.commands import (
    bench,
    doctor,
    encoders,
    generate,
    history,
    inspect,
    models,
    options,
    reading,
    serve,
    steer,
    train,
)
from glasschat.tui.commands.output import notice, progress, write
from glasschat.tui.settings import edits_from, load_settings
from glasschat.weights.common.errors import GlasschatError, UsageError
from glasschat.weights.common.system.console import is_closed_output

TOUR_SENTENCE = "The ball rolled off the blue table"


def _open_app(flags: dict[str, Any], **launch: Any) -> None:
    settings, flags = load_settings(), options.given(flags)
    setup = settings.setup(flags)  # a bad flag is refused before the screen is taken over
    if not launch.get("resume"):  # a stored chat may have the vector for a strength
        edits_from(flags)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError(
            "The app needs a terminal. In a pipe or a script, use `glasschat generate`."
        )
    # Imports and drawing make many objects. Collecting them delays the first paint, and later
    # takes a core from the model.
    gc.set_threshold(50_000)
    from glasschat.tui.app import run_app
    from glasschat.tui.launch import Launch

    gc.freeze()
    raw = setup.raw or launch.get("file") is not None
    sys.exit(run_app(settings, Launch(flags, raw=raw, **launch)))


@click.group(
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option("-c", "--continue", "resume", is_flag=True, help="Reopen the last conversation.")
@click.option("--no-save", is_flag=True, help="Store nothing.")
@click.option(
    "-f",
    "--file",
    type=options.FILE,
    metavar="FILE",
    multiple=True,
    callback=options.only_one,
    help="Open a text file to continue.",
)
@options.model_options
@options.edit_options
@options.sampling_options
@click.version_option(package_name="glasschat")
@click.pass_context
def glasschat(
    click_context: click.Context,
    /,
    resume: bool,
    no_save: bool,
    file: Path | None,
    **flags: Any,
) -> None:
    """Chat with a language model, and see the probabilities of every token.

    With no command, opens the app.
    """
    if click_context.invoked_subcommand is None:
        if resume and file:
            raise UsageError("-c reopens a conversation, and -f opens a file. Give only one.")
        _open_app(flags, resume=resume, save=not no_save, file=file)
    elif options.given(flags) or file or resume:
        raise UsageError(
            f"Flags go after the command: glasschat {click_context.invoked_subcommand} [FLAGS]."
        )


@glasschat.command()
@click.argument("sentence", default=TOUR_SENTENCE)
@options.model_options
def tour(sentence: str, **flags: Any) -> None:
    """Follow one token through the model, step by step."""
    _open_app(flags, tour=sentence, save=not options.saving_is_off())


@glasschat.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that completes glasschat's commands in SHELL."""
    script = get_completion_class(shell)
    assert script is not None
    write(script(glasschat, {}, "glasschat", "_GLASSCHAT_COMPLETE").source() + "\n")


for command in (
    generate.generate,
    serve.serve,
    reading.tokenize,
    reading.score,
    encoders.fill,
    encoders.classify,
    inspect.inspect,
    steer.steer,
    bench.bench,
    models.models,
    history.history,
    train.train,
    doctor.doctor,
):
    glasschat.add_command(command)


def run_command(arguments: list[str] | None) -> int:
    try:
        return glasschat.main(arguments, "glasschat", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        notice(error.format_message())
        return 2
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "glasschat"
        notice(f"glasschat: {error.format_message()} See `{path} --help`.")
        return 2
    except GlasschatError as error:
        notice(f"glasschat: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except click.Abort, KeyboardInterrupt:
        progress.clear()
        return 130
    except MemoryError:
        notice(
            "glasschat: Out of memory. Close other programs, or use a smaller model or --context."
        )
        return 1
    except OSError as error:
        if not is_closed_output(error):
            notice(f"glasschat: {error}. Check the permissions and the free disk space.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit would fail again
        return 1
