"""Starts the engine's process, and tells the app of a crash through a pipe.

It is run by its path, and imports only the standard library until crashes can be reported.
Nothing reported may quote the user: so no exception's message, no variable and no stderr.
"""

import errno
import faulthandler
import os
import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

# A report of an exception begins with one of these, then its type. Any other is faulthandler's.
FAILED_TO_START = "Failed to start: "
UNHANDLED = "Unhandled: "
# Whatever comes before this line in a pipe was printed as Python started.
GREETING = b"glasschat engine\n"
MOST_FRAMES = 60
MOST_CAUSES = 5


def exception_label(error: BaseException) -> str:
    name = type(error).__name__
    if isinstance(error, ImportError) and error.name:
        return f"{name} for {error.name}"
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return f"{name} {errno.errorcode[error.errno]}"
    return name


def stack_report(error: BaseException, causes: int = MOST_CAUSES) -> str:
    """The type and the frames, innermost first as faulthandler has them, and so for its causes."""
    lines = [exception_label(error)]
    frames = list(traceback.walk_tb(error.__traceback__))
    for frame, line in reversed(frames[-MOST_FRAMES:]):
        lines.append(f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}')
    cause = error.__cause__ or error.__context__
    if cause and causes:
        lines.append(f"While handling {stack_report(cause, causes - 1)}")
    return "\n".join(lines)


@contextmanager
def fatal_errors(crash_pipe: int, heading: str = UNHANDLED) -> Iterator[None]:
    """An exception is reported, and ends the process without waiting for other threads."""
    try:
        yield
    except SystemExit:
        raise
    except BaseException as error:
        try:
            os.write(crash_pipe, (heading + stack_report(error)).encode(errors="replace"))
        finally:
            os._exit(1)


def take_standard_streams() -> list[int]:
    """Copies of the three. What a library prints from now on is lost: it may quote the user."""
    copies = [os.dup(descriptor) for descriptor in range(3)]
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
    return copies


def main() -> None:
    request_pipe, event_pipe, crash_pipe = take_standard_streams()
    os.write(event_pipe, GREETING + pickle.dumps(os.getpid()))
    os.write(crash_pipe, GREETING)
    faulthandler.enable(crash_pipe)
    with fatal_errors(crash_pipe, FAILED_TO_START):
        from glasschat.engine.service.worker import Worker

        worker = Worker(request_pipe, event_pipe, crash_pipe)
    with fatal_errors(crash_pipe):
        worker.serve()


if __name__ == "__main__":
    main()
