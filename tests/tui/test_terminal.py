"""The installed program in a real terminal, and what happens when it is treated badly."""

import json
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from glasschat.tui.conversations.store import Store
from tests.support import tiny
from tests.support.terminal import GLASSCHAT, Terminal, all_gone

ENDLESS = ["--raw", "--max-tokens", 10**6, "--ban", "<|im_end|>"]


def test_a_real_chat_in_a_real_terminal():
    with Terminal("-m", tiny.SMOL, "--temperature", 0, size=(80, 24), NO_COLOR="1") as app:
        app.wait_for("Ask anything")
        app.send("What is the capital of France?\r")
        app.wait_for("Paris")
        app.wait_for("Least certain words")
        app.send("\x14")
        app.wait_for("▶<|im_end|>")
        app.wait_for("model sampler")
        assert all(part in app.text for part in ("exact · cpu", "^p commands", "^q quit"))
        engines = app.engines
        app.send("\x11")
        assert (app.status(), app.restored, len(engines), all_gone(engines)) == (0, True, 1, True)


def test_resizing_while_streaming_and_ending_by_signal(folder):
    with Terminal("-m", folder, *ENDLESS) as app:
        app.wait_for("exact")
        app.send("the cat\r")
        app.wait_for("tok/s")
        for size in ((20, 5), (200, 60), (20, 5), (100, 30)):
            app.resize(*size)
            app.read(0.3)
        app.wait_for("^q quit")
        app.child.kill(signal.SIGTERM)
        assert (app.status(), app.restored, b"Traceback" in app.output) == (143, True, False)


@pytest.mark.parametrize("ending", ["\x11", signal.SIGHUP])
def test_an_idle_app_ends_from_any_page_and_keeps_the_draft(folder, home, ending):
    with Terminal("-m", folder) as app:
        app.wait_for("exact")
        app.send("my draft")
        app.wait_for("my draft")
        app.send("\x1bOP")
        app.wait_for("Keys and commands")
        app.read(0.6)
        app.send(ending) if isinstance(ending, str) else app.child.kill(ending)
        assert app.status() in (0, 129)
    assert Store(home / "conversations.db").load("last").draft == "my draft"


def test_keys_that_arrive_in_one_read_act_in_order(folder, home):
    with Terminal("-m", folder, "--max-tokens", 2) as app:
        app.wait_for("exact")
        app.send("cax\x7ft\rac\x1b[Db\rl1\nl2\r\x1b[32;;26126:22825:30340:22825:27668u\r")
        app.wait_for("明")
        while "Queued" in app.text or "esc stop" in app.text:
            app.read()
        app.send("\x14\x1b/system Be brief.\rdraft\x11")
        assert app.status() == 0
    stored = Store(home / "conversations.db").load("last")
    assert [node.text for node in stored.path()[::2]] == ["cat", "abc", "l1\nl2", "明天的天气"]
    assert (stored.system, stored.draft) == ("Be brief.", "draft")


def test_the_outside_editor_writes_the_message(folder):
    with Terminal("-m", folder, VISUAL="sed -i s/draft/edited/") as app:
        app.wait_for("exact")
        app.send("my draft")
        app.wait_for("my draft")
        app.send("\x1b[15~")
        app.wait_for("my edited")


@pytest.mark.parametrize("delay", [0.15, 0.3, 0.5, 0.9, 1.6])
@pytest.mark.parametrize("command", [[], ["generate", "the cat"]], ids=["app", "generate"])
def test_ctrl_c_in_any_phase(folder, tmp_path, command, delay):
    with Terminal(
        *command, "-m", folder, "--precision", "q8", *ENDLESS, GLASSCHAT_HOME=str(tmp_path)
    ) as app:
        app.read(delay)
        engines = app.engines
        app.child.sendintr()
        assert app.status() == 130 or app.child.signalstatus == signal.SIGINT
        assert (app.restored, b"Traceback" in app.output, all_gone(engines)) == (True, False, True)


def test_keys_pressed_before_the_first_paint_count(folder, home):
    with Terminal("-m", folder) as app:
        while b"\x1b[?2004h" not in app.output:  # the terminal has just been taken over
            app.read(0.002)
        app.send("early")
        app.wait_for("early", 20)
        app.child.sendintr()
        assert app.status() == 130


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
        timeout=30,
    )
    assert (result.returncode, "larger than 4 MB" in result.stderr) == (2, True)


def test_kill_9_at_random_moments_loses_at_most_a_second(folder, tmp_path, shared_cache):
    def chat_until_killed(home, rng, number):
        seen = []  # (when, draft on the screen, tokens on the screen)
        with Terminal(
            "-m", folder, "--ban", "<|im_end|>", "--threads", 1, GLASSCHAT_HOME=str(home)
        ) as app:
            app.wait_for("exact")
            app.send(f"sent{number}\r")
            app.wait_for("Assistant")
            app.send(
                "\x14s\t" if number % 2 else ""
            )  # slow motion keeps the reply going; tab goes back to typing
            deadline = time.monotonic() + rng.uniform(0, 2)
            while time.monotonic() < deadline:
                app.send("z")
                app.read(0.1)
                tokens = re.search(r"([\d,]+) / 1,024", app.text)
                seen.append(
                    (
                        time.monotonic(),
                        app.screen.display[-3].count("z"),
                        int(tokens[1].replace(",", "")) if tokens else 0,
                    )
                )
            engines, killed = app.engines, time.monotonic()
            app.child.kill(signal.SIGKILL)
            app.child.wait()
        assert all_gone(engines)
        with closing(Store(home / "conversations.db")) as store:
            conversation = store.load("last")
            assert conversation.path()[0].text == f"sent{number}"
            assert len(conversation.leaf.steps) == len(conversation.leaf.ids)
            assert store._db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
        for _, draft, tokens in (moment for moment in seen if moment[0] < killed - 1):
            assert len(conversation.draft) >= draft
            assert conversation.leaf.context_tokens >= tokens

    def series(seed):
        (home := tmp_path / str(seed)).mkdir()
        (home / "cache").symlink_to(shared_cache)
        rng = random.Random(seed)
        for number in range(50):
            chat_until_killed(home, rng, number)

    with ThreadPoolExecutor(2) as pool:
        assert len(list(pool.map(series, range(2)))) == 2
