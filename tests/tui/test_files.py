"""Writing files: nothing is destroyed, and a path stays what it is."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
lazy import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import GlasschatError
from glasschat.tui.files import TextFile
from glasschat.tui.settings_writer import save_setting
from glasschat.tui.widgets.exact_document import ExactDocument
from glasschat.weights.common.atomic import write_file
from tests.platforms.marks import needs_links, posix_only
from tests.support import unprivileged
from tests.support.app import running

AWKWARD = "a\fb\u2028c\rd\r\ne\x0b\x1c\x85\n\nf\r\r\ng\r\n".encode()


@pytest.fixture
def export(cli):
    cli("history", "import", "-", stdin=json.dumps([{"role": "user", "content": "hi"}]).encode())
    return lambda *arguments: cli("history", "export", "last", *arguments)


@pytest.fixture
def notes(tmp_path):
    (folder := tmp_path / "documents").mkdir()
    (path := folder / "notes.md").write_text("mine")
    return path


def test_an_export_replaces_a_file_only_by_force(export, notes):
    refused = export("-o", notes)
    assert (refused.status, "--force" in refused.err, notes.read_text()) == (1, True, "mine")
    notes.chmod(0o640)
    mode = notes.stat().st_mode  # Windows keeps only whether it can be written
    assert export("-o", notes, "--force").status == 0
    assert (notes.read_text(), notes.stat().st_mode) == (export().out, mode)
    assert list(notes.parent.iterdir()) == [notes]


@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=needs_links)])
@pytest.mark.parametrize("old", ["short", "long " * 100], ids=["growing", "shrinking"])
def test_a_link_is_written_through(export, notes, link, old):
    notes.write_text(old)
    link(notes, other := notes.with_name("other.md"))
    assert export("-o", other, "--force").status == 0
    assert (notes.read_text(), notes.samefile(other)) == (export().out, True)


@posix_only
def test_pipes_and_devices_are_written_through_with_no_force(export, tmp_path):
    os.mkfifo(fifo := tmp_path / "pipe")
    with pytest.raises(GlasschatError, match="Cannot write"):
        write_file(fifo, b"x", overwrite=True, wait=False)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(fifo.read_text)
        assert export("-o", fifo).status == 0
    assert (read.result(), fifo.is_fifo()) == (export().out, True)
    assert (export("-o", os.devnull).status, Path(os.devnull).is_char_device()) == (0, True)


@posix_only
def test_the_shells_descriptors_are_written_through(export, notes):
    script = '"$0" history export last -o >(cat); "$0" history export last -o /dev/stdout >>"$1"'
    printed = subprocess.check_output(["bash", "-c", script, unprivileged.GLASSCHAT, notes])
    assert (printed.decode(), notes.read_text()) == (export().out, "mine" + export().out)


@posix_only
def test_what_the_shell_writes_next_comes_after_an_export(export, notes):
    script = '{ "$0" history export last -o /dev/stdout; echo end; } >"$1"'
    subprocess.check_call(["bash", "-c", script, unprivileged.GLASSCHAT, notes])
    assert notes.read_text() == export().out + "end\n"


def test_a_read_only_file_is_never_replaced(export, notes):
    notes.chmod(0o444)
    result = export("-o", notes, "--force")
    assert (result.status, "read-only" in result.err, notes.read_text()) == (1, True, "mine")


@posix_only
def test_a_file_in_a_closed_folder_is_written_in_place(export, notes):
    notes.parent.chmod(0o555)
    result = unprivileged.glasschat("history", "export", "last", "-o", notes, "--force")
    notes.parent.chmod(0o755)
    assert (result.returncode, notes.read_text()) == (0, export().out)


@pytest.mark.parametrize("kind", ["plain", "hard link", "new"])
@posix_only
def test_a_write_that_fails_leaves_all_as_it_was(notes, kind):
    target = notes if kind == "plain" else notes.with_name("other.md")
    if kind == "hard link":
        os.link(notes, target)
    before = {file: file.read_text() for file in notes.parent.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(GlasschatError, match="too large"):
            write_file(target, b"x" * 200, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {file: file.read_text() for file in notes.parent.iterdir()} == before


@given(
    ends=st.lists(st.sampled_from(["\n", "\r\n"]), min_size=1, max_size=12),
    edits=st.dictionaries(st.integers(0, 11), st.sampled_from(["drop", "add", "change"])),
    bom=st.sampled_from(["", "\ufeff"]),
)
def test_untouched_lines_keep_their_bytes(notes, ends, edits, bom):
    old = [f"line\f{n}\r." for n in range(len(ends))]
    notes.write_bytes((bom + "".join(map(str.__add__, old, ends, strict=True))).encode())
    file = TextFile(notes)
    assert file.load() == "".join(f"{line}\n" for line in old)
    results = {"drop": "", "add": "new\n{}\n", "change": "{}!\n", None: "{}\n"}
    edited = "".join(results[edits.get(n)].format(line) for n, line in enumerate(old))
    file.save(edited)
    saved = notes.read_bytes().decode()
    assert saved.replace("\r\n", "\n") == bom + edited
    for n, line in enumerate(old):
        assert line + ends[n] in saved or edits.get(n) in ("drop", "change")


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30), st.text("a\n\r\f\u2028"))))
def test_the_editor_holds_exactly_what_was_put_in(edits):
    document, text = ExactDocument(""), ""

    def location(at):
        return text[:at].count("\n"), len(text[:at].rpartition("\n")[2])

    for a, b, typed in edits:
        start, end = sorted((min(a, len(text)), min(b, len(text))))
        result = document.replace_range(location(end), location(start), typed)
        assert result.replaced_text == text[start:end]
        text = text[:start] + typed + text[end:]
        assert (document.text, result.end_location) == (text, location(start + len(typed)))


async def test_the_app_saves_a_file_as_it_was_and_spares_a_read_only_one(folder, notes):
    notes.write_bytes(AWKWARD)
    async with running(folder, launch={"file": notes, "raw": True}) as app:
        await app.press("f12")
        await app.sees("Saved")
        assert notes.read_bytes() == AWKWARD
        await app.press("z", "f12")
        assert notes.read_bytes() == AWKWARD + b"z"
        notes.chmod(0o444)
        await app.press("z", "f12")
        await app.sees("read-only")
        assert notes.read_bytes() == AWKWARD + b"z"


def test_saving_a_setting_keeps_the_rest_of_the_file(home):
    rest = b"\r\n# mine\r\n[defaults]\r\nseed = 1\r\n"
    (home / "settings.toml").write_bytes(b'\xef\xbb\xbftheme = "nord"' + rest)
    save_setting("theme", "glass-light")
    assert (home / "settings.toml").read_bytes() == b'\xef\xbb\xbftheme = "glass-light"' + rest
