"""Runs the command so that file permissions bind it, as they do not bind root."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import HANG_SECONDS

GLASSCHAT = Path(sys.executable).with_name("glasschat")


def glasschat(*arguments):
    as_root = os.geteuid() == 0
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if as_root else []
    command = [*drop, GLASSCHAT, *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=HANG_SECONDS)
