"""Textual's driver for POSIX terminals, reading through the input filter."""

import copy
import os
import select
import socket
from codecs import getincrementaldecoder
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

from glasschat.tui.terminal.input_filter import InputFilter

ESCAPE_SECONDS = 0.1  # for the rest of a sequence to follow its Escape
READ_BYTES = 4096


def _relay(terminal: int, input_filter: InputFilter, parser: socket.socket) -> None:
    """Until the terminal or the parser's end is closed."""
    decoder = getincrementaldecoder("utf-8")(errors="replace")
    with suppress(OSError):
        while True:
            patience = ESCAPE_SECONDS if input_filter.is_waiting else None
            ready, _, _ = select.select([terminal, parser.fileno()], [], [], patience)
            if not ready:
                parser.sendall(input_filter.flush().encode())
            elif ready == [terminal] and (data := os.read(terminal, READ_BYTES)):
                parser.sendall(input_filter.feed(decoder.decode(data)).encode())
            else:
                return


class FilteringDriver(LinuxDriver):
    """Textual's parser is private, and can be given input only through a file descriptor."""

    def run_input_thread(self) -> None:
        input_filter = InputFilter()

        def deliver(parsed: Message) -> None:
            self.process_message(input_filter.restored(parsed))

        parser_end, relay_end = socket.socketpair()
        with relay_end, ThreadPoolExecutor(1) as pool, parser_end:
            pool.submit(_relay, self.fileno, input_filter, relay_end)
            # This driver keeps the terminal's own descriptor, to set and restore its modes.
            reader = copy.copy(self)
            reader.fileno = parser_end.fileno()
            reader.process_message = deliver  # type: ignore[method-assign, assignment]
            LinuxDriver.run_input_thread(reader)
