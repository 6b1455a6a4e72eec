"""Where the `glasschat` command begins. It imports nothing until Ctrl+C is taken care of."""

import sys
lazy import signal
lazy from threading import Timer

RETRY_SECONDS = 0.1


def run(arguments: list[str] | None = None) -> int:
    try:
        from glasschat.tui.commands.root import run_command

        return run_command(arguments)
    except KeyboardInterrupt:
        return 130


def main() -> None:
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def unraisable(event: sys.UnraisableHookArgs) -> None:
        """Python drops what a destructor raises, and llvmlite runs thousands as it compiles."""
        if not interrupted:
            sys.__unraisablehook__(event)
        elif event.exc_type is KeyboardInterrupt:  # raised from here, it would be dropped again
            Timer(RETRY_SECONDS, signal.raise_signal, [signal.SIGINT]).start()

    try:
        import io

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            sys.unraisablehook = unraisable
            signal.signal(signal.SIGINT, interrupt)
        from glasschat.weights.common.system.console import enable_escape_sequences

        enable_escape_sequences()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        # Left to find them itself, click would expand any %NAME% or * in a prompt on Windows.
        status = run(sys.argv[1:])
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's shutdown would print a traceback
    except KeyboardInterrupt:
        status = 130
    except Exception:
        if not interrupted:  # a library interrupted as it loads may raise something else
            raise
        status = 130
    sys.exit(status)
