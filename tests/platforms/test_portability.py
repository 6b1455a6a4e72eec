"""What must come out the same on every system, and the one package that makes it so."""

import ast
import json
import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from glasschat.engine import GlasschatError
from glasschat.engine.chat.template import ChatTemplate
from glasschat.engine.service.failures import cause_of_death
from glasschat.tui import paths
from glasschat.tui.conversations.database import connect_to_read
from glasschat.weights.common.atomic import write_file
from glasschat.weights.common.system.dates import strftime
from glasschat.weights.data_file import DataFile
from glasschat.weights.sources.names import HubModel, not_a_model, short_name, snapshot_of
from tests.platforms.marks import windows_only
from tests.support.unprivileged import GLASSCHAT

ROOT = Path(__file__).parents[2]
SYSTEM_PACKAGE = ROOT / "weights/common/system"
WAYS_TO_ASK = ["sys.platform", "os.name", "os.uname"]
MODULES = ["fcntl", "grp", "msvcrt", "pty", "pwd", "resource", "termios", "tty", "winreg"]
NAMES = {
    "os": "O_BINARY O_NONBLOCK chown fork geteuid getuid killpg mkfifo nice pread preadv pwrite "
    "sched_getaffinity sched_setaffinity sched_yield setsid statvfs sysconf",
    "signal": "SIGALRM SIGBREAK SIGCONT SIGHUP SIGKILL SIGPIPE SIGSTOP SIGWINCH alarm setitimer",
    "mmap": "MADV_HUGEPAGE MAP_ANONYMOUS MAP_PRIVATE PROT_EXEC PROT_READ",
    "ctypes": "WinDLL windll",
}
# Windows has these too, but they fail there or do nothing.
METHODS_AND_OPTIONS = ["add_reader", "add_writer", "add_signal_handler", "madvise"]
METHODS_AND_OPTIONS += ["pass_fds", "preexec_fn", "start_new_session"]
NOT_PORTABLE = {*WAYS_TO_ASK, *MODULES, *METHODS_AND_OPTIONS} | {
    f"{module}.{name}" for module, names in NAMES.items() for name in names.split()
}


def names_in(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=owner, attr=name):
                yield from (name, f"{getattr(owner, 'id', '')}.{name}")
            case ast.keyword(arg=name):
                yield name
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases):
                yield from (module, *(f"{module}.{alias.name}" for alias in aliases))


def test_only_one_package_knows_the_system():
    found = {
        file: names
        for package in ("tui", "engine", "weights")
        for file in (ROOT / package).rglob("*.py")
        if (names := NOT_PORTABLE.intersection(names_in(file.read_bytes())))
    }
    assert {file: found[file] for file in found if file.parent != SYSTEM_PACKAGE} == {}
    assert {"sys.platform", "os.preadv", "msvcrt"} <= found[SYSTEM_PACKAGE / "files.py"]


def test_threads_that_share_a_file_each_get_their_own_bytes(tmp_path):
    """In text mode, Windows would stop at 0x1A and drop the CR of each CR LF."""
    content = (b"\r\n\x1a" + np.random.default_rng(0).bytes(997)) * 400
    (path := tmp_path / "wëights 猫").write_bytes(content)
    file = DataFile(path)
    starts = range(0, len(content) - 5000, 333)
    with ThreadPoolExecutor(8) as pool:
        pieces = pool.map(lambda start: file.read(start, np.empty(5000, np.uint8)), starts)
        assert [piece.tobytes() for piece in pieces] == [content[n : n + 5000] for n in starts]


def test_a_file_that_another_program_holds_open_is_still_saved(tmp_path):
    (path := tmp_path / "notes.md").write_bytes(b"old and longer")
    with path.open("rb"):
        write_file(path, b"new\n", overwrite=True)
    assert [file.read_bytes() for file in tmp_path.glob("*.*")] == [b"new\n"]


@windows_only
@pytest.mark.parametrize("name", ["chat:2.md", "what?.md", "chat.md."])
def test_a_name_that_windows_reserves_is_refused(tmp_path, name):
    (folder := tmp_path / "empty").mkdir()
    with pytest.raises(GlasschatError, match="no file of that name"):
        write_file(folder / name, b"text", overwrite=False)
    assert list(folder.iterdir()) == []


@pytest.fixture
def documents(tmp_path):
    (folder := tmp_path / "My Files" / "new").mkdir(parents=True)
    for name in ("it's.txt", "table.txt"):
        (folder / name).write_text(name)
    return folder


def attached(typed):
    return [attachment.name for attachment in paths.read_attachments(typed)[0]]


def test_paths_are_read_in_the_systems_own_spelling(documents):
    table = documents / "table.txt"
    assert paths.to_path(f'"{table}"') == paths.to_path(str(table)) == table
    assert attached(f'"{table}" "{documents / "it's.txt"}"') == ["table.txt", "it's.txt"]
    assert attached(f'"{documents.parent / "**" / "t*.txt"}"') == ["table.txt"]


@windows_only
def test_a_new_files_backslashes_are_kept():
    assert paths.to_path(r"C:\notes\new.md") == Path("C:/notes/new.md")
    assert paths.to_path(r"\\server\share\new.md").drive == r"\\server\share"


def test_each_completion_can_be_typed_on_from(documents, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    typed = f".{os.sep}"
    for begun in ("my", "n", "it"):
        [entry] = paths.completions(typed + begun, several=True)
        typed = entry.completed
        assert typed.endswith("/") == (entry.size is None)
    assert attached(typed) == ["it's.txt"]


def test_a_store_is_read_in_a_folder_of_any_name(tmp_path):
    (folder := tmp_path / "50%20 #1 é&mode=rw").mkdir()
    with closing(sqlite3.connect(folder / "store")) as db:
        db.execute("PRAGMA user_version = 7")
    with closing(connect_to_read(folder / "store")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (7,)
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            db.execute("PRAGMA user_version = 8")


def test_a_model_is_named_by_its_last_part(tmp_path):
    assert short_name(tmp_path / "models" / "tiny.gguf") == "tiny"
    assert short_name(tmp_path / "models--me--tiny" / "snapshots" / "abc") == "tiny"
    trained_on_windows = r"C:\hub\models--me--tiny\snapshots\abc"
    assert snapshot_of(trained_on_windows) == HubModel("me/tiny", "abc")


def test_a_message_shows_a_path_as_it_was_typed_and_no_control_character():
    assert str(not_a_model("C:\\new\\\x1b")).startswith(r"'C:\new\\x1b' is not")


def test_a_templates_date_is_written_as_on_linux():
    assert strftime(datetime(2025, 3, 4), "%-d %B, %d/%-m %%-d") == "4 March, 04/3 %-d"
    assert ChatTemplate("{{ strftime_now('%-d') }}", {}).render([]) in map(str, range(1, 32))


@pytest.mark.parametrize(
    ("status", "report", "expected"),
    [
        (0xC000001D, "frames", "crashed with 0xC000001D (illegal instruction)"),
        (0xC0000142, "", "was stopped by 0xC0000142"),
        (3, "frames", "crashed with exit status 3"),
        (1, "", "stopped with exit status 1"),
    ],
)
def test_the_ways_a_process_ends_on_windows_are_named(status, report, expected):
    assert cause_of_death(status, report, oom_killer_ran=False) == f"The engine {expected}."


def test_arguments_and_output_pass_through_unchanged(cli):
    text = "%PATH% $PATH 猫\ntwo"
    cli("history", "import", "-", stdin=json.dumps([{"role": "user", "content": text}]).encode())
    printed = subprocess.check_output([GLASSCHAT, "history", "export", "last"])
    assert (text.encode() in printed, b"\r" in printed) == (True, False)
    refused = subprocess.run([GLASSCHAT, "%PATH%"], capture_output=True)
    assert b"'%PATH%'" in refused.stderr


def test_nothing_is_said_when_the_reader_of_the_output_has_left():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        command = [GLASSCHAT, "--version"]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")


def test_training_reads_the_files_of_a_pattern_that_no_shell_has_expanded(cli, tmp_path):
    (tmp_path / "a.txt").write_text("fine")
    (tmp_path / "b.txt").write_bytes(b"\xff")
    result = cli("train", tmp_path / "*.txt", "-o", tmp_path / "run")
    assert f"{tmp_path / 'b.txt'} is not UTF-8" in result.err
