"""The installed program in a real terminal, and what happens when it is treated badly."""

import json
import re
import signal
import subprocess
from contextlib import closing

import psutil
import pytest

from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.store import Store
from tests.platforms.marks import linux_only
from tests.support import tiny
from tests.support.conversations import last_saved
from tests.support.terminal import GLASSCHAT, Terminal, wait_until_gone
from tests.support.waiting import HANG_SECONDS

pytest.importorskip("termios", reason="Windows has neither these terminals nor these signals")

ENDLESS = ["--raw", "--seed", 1, "--max-tokens", 10**6, "--ban", "<|im_end|>"]
TAKEN_OVER = b"\x1b[?2004h"  # the last thing that the app switches on before it draws


def test_a_real_chat_in_a_real_terminal():
    with Terminal("-m", tiny.SMOL, "--temperature", 0, size=(80, 24), NO_COLOR="1") as app:
        app.wait_for("Ask anything")
        app.send("What is the capital of France?\r")
        app.wait_for("Paris")
        app.wait_for("Least certain words")
        app.wait_for("^p commands")
        app.send("\x14")
        app.wait_for("▶<|im_end|>")
        app.wait_for("model sampler")
        for part in ("exact · cpu", "esc leave", "^q quit"):
            app.wait_for(part)
        engines = app.engines
        app.send("\x11")
        assert (app.status(), app.restored, len(engines)) == (0, True, 1)
        wait_until_gone(engines)


def fills_the_screen(app):
    return all(row.strip() for row in (app.screen.display[0], app.screen.display[-1]))


def test_resizing_while_streaming_and_ending_by_signal(folder):
    with Terminal("-m", folder, *ENDLESS) as app:
        app.wait_for("exact")
        app.send("the cat\r")
        app.wait_for("tok/s")
        for size in ((200, 60), (100, 30)):
            app.resize(20, 5)
            app.until(lambda: fills_the_screen(app))
            app.resize(*size)
            app.until(lambda: "^q quit" in app.screen.display[-1])
        app.child.kill(signal.SIGTERM)
        assert (app.status(), app.restored, b"Traceback" in app.output) == (143, True, False)


@pytest.mark.parametrize("ending", ["\x11", signal.SIGHUP])
def test_an_idle_app_ends_from_any_page_and_keeps_the_draft(folder, ending):
    with Terminal("-m", folder) as app:
        app.wait_for("exact")
        app.send("my draft")
        app.wait_for("my draft")
        app.send("\x1bOP")
        app.wait_for("Keys and commands")
        app.until(lambda: last_saved().draft == "my draft")  # no timer is left to wake it
        app.until(lambda: psutil.Process(app.child.pid).status() == psutil.STATUS_SLEEPING)
        app.send(ending) if isinstance(ending, str) else app.child.kill(ending)
        assert app.status() in (0, 129)
    assert last_saved().draft == "my draft"


def test_keys_that_arrive_in_one_read_act_in_order(folder):
    with Terminal("-m", folder, "--seed", 1, "--max-tokens", 2) as app:
        app.wait_for("exact")
        app.send("cax\x7ft\rac\x1b[Db\rl1\nl2\r\x1b[32;;26126:22825:30340:22825:27668u\r")
        app.until(lambda: len(path := last_saved().path()) == 8 and path[-1].reason)
        app.send("\x14\x1b/system Be brief.\rdra")
        app.wait_for("dra ")  # quitting gives up a command that is slow, as any may be
        app.send("ft\x11")
        assert app.status() == 0
    stored = last_saved()
    assert [node.text for node in stored.path()[::2]] == ["cat", "abc", "l1\nl2", "明天的天气"]
    assert (stored.system, stored.draft) == ("Be brief.", "draft")


def test_the_outside_editor_writes_the_message(folder):
    with Terminal("-m", folder, VISUAL="sed -i s/draft/edited/") as app:
        app.wait_for("exact")
        app.send("my draft")
        app.wait_for("my draft")
        app.send("\x1b[15~")
        app.wait_for("my edited")


def printed(mark):
    return lambda app, home: mark in app.output


def has_compiled(app, home):
    return any(home.glob("cache/kernels/*/*"))


def has_imported_torch(app, home):
    """Only converting needs it. The word itself may never be drawn."""
    return any("libtorch" in area.path for engine in app.engines for area in engine.memory_maps())


GENERATE = ["generate", "the cat"]
PHASES = {
    "app-starting": ([], printed(b" click.core")),
    "app-importing": ([], printed(b" textual.geometry")),
    "app-painting": ([], printed(TAKEN_OVER)),
    "app-compiling": ([], has_compiled),
    "app-converting": ([], has_imported_torch),
    "app-ready": ([], printed(b"/ 1,024")),
    "generate-starting": (GENERATE, printed(b" click.core")),
    "generate-importing": (GENERATE, printed(b" numpy.version")),
    "generate-compiling": (GENERATE, printed(b"Compiling")),
    "generate-converting": (GENERATE, printed(b"Converting")),
    "generate-writing": ([*GENERATE, "--json"], printed(b'"logprob"')),
}


@pytest.mark.parametrize("phase", PHASES)
def test_ctrl_c_in_any_phase(folder, tmp_path, phase):
    command, has_begun = PHASES[phase]
    flags = ["-m", folder, *ENDLESS]
    variables = {}
    if phase.endswith(("compiling", "converting")):
        variables["GLASSCHAT_HOME"] = str(tmp_path)  # where nothing is cached
    if phase.endswith("converting"):
        flags += ["--precision", "q8"]
    if phase.endswith(("starting", "importing")):
        variables["PYTHONPROFILEIMPORTTIME"] = "1"  # Python names each module that it has imported
    with Terminal(*command, *flags, **variables) as app:
        app.until(lambda: has_begun(app, tmp_path))
        engines = app.engines
        app.child.sendintr()
        assert app.status() == 130 or app.child.signalstatus == signal.SIGINT
        assert (app.restored, b"Traceback" in app.output) == (True, False)
        wait_until_gone(engines)


def test_keys_pressed_before_the_first_paint_count(folder):
    with Terminal("-m", folder) as app:
        app.until(lambda: TAKEN_OVER in app.output)
        app.send("early")
        app.wait_for("early")
        app.child.sendintr()
        assert app.status() == 130


@linux_only
def test_generate_ends_cleanly_on_an_interrupt_a_closed_pipe_and_a_full_disk(folder):
    command = [GLASSCHAT, "generate", "the cat", "--json", "-m", folder, *map(str, ENDLESS)]
    pipes = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    with subprocess.Popen(command, **pipes) as process:
        lines = [process.stdout.readline() for _ in range(5)]
        process.send_signal(signal.SIGINT)
        *events, end = map(json.loads, lines + process.stdout.readlines())
        assert (process.wait(), end["reason"]) == (130, "cancelled")
        assert end["text"] == "".join(event.get("text", "") for event in events)
    with subprocess.Popen(command, **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert not [line for line in process.stderr if not line.endswith("…\n")]
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = subprocess.run(command, **pipes | {"stdout": full})
    assert (
        result.returncode,
        "free disk space" in result.stderr,
        "Traceback" in result.stderr,
    ) == (1, True, False)


def test_escapes_reach_a_pipe_but_not_a_terminal(cli, folder):
    arguments = ["generate", "hi", "-m", folder, "--regex", r"\x1b\[2J"]
    assert cli(*arguments).out == "\x1b[2J\n"
    with Terminal(*arguments) as terminal:
        terminal.status()
        assert "␛[2J" in terminal.text


def test_endless_input_is_refused_under_a_cap_on_memory():
    result = subprocess.run(
        f"ulimit -v 300000; yes | {GLASSCHAT} generate",
        shell=True,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert (result.returncode, "larger than 4 MB" in result.stderr) == (2, True)


def tokens_shown(app):
    found = re.search(r"([\d,]+) / 1,024", app.text)
    return int(found[1].replace(",", "")) if found else 0


def test_what_is_shown_is_saved_with_no_further_key_and_outlasts_kill_9(folder):
    """test_saving.py shows how soon it is saved, and what a kill in the middle of a save leaves."""

    def chat_until_killed(sent, slow_motion):
        with Terminal("-m", folder, "--seed", 1, "--ban", "<|im_end|>") as app:
            app.wait_for("exact")
            app.send(f"{sent}\r")
            app.wait_for("Assistant")
            if slow_motion:  # it keeps the reply going; tab goes back to typing
                app.send("\x14s\t")
            app.send("my draft")
            app.wait_for("my draft")
            app.until(lambda: tokens_shown(app))
            tokens = tokens_shown(app)
            app.until(lambda: (saved := last_saved()).path() and saved.path()[0].text == sent)
            app.until(lambda: last_saved().draft == "my draft")
            app.until(lambda: last_saved().leaf.context_tokens >= tokens)
            app.send(" and more")
            app.wait_for("my draft and more")
            engines = app.engines
            app.child.kill(signal.SIGKILL)
            app.status()
        wait_until_gone(engines)
        return tokens

    for number in range(4):  # each but the first opens what a killed app left
        tokens = chat_until_killed(f"sent{number}", slow_motion=number % 2)
        with closing(Store(store_path())) as store:
            conversation = store.load("last")
            assert conversation.path()[0].text == f"sent{number}"
            assert conversation.draft.startswith("my draft")
            assert conversation.leaf.context_tokens >= tokens
            assert len(conversation.leaf.steps) == len(conversation.leaf.ids)
            assert store._db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
