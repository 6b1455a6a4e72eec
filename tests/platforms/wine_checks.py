"""The installed program and a real model on Windows, against Linux. `.ci/wine` runs this."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.serving import Served
from tests.support.unprivileged import GLASSCHAT

RECORDS = Path(os.environ["LINUX_RECORDS"])


def events_in(output):
    return [json.loads(line) for line in output.splitlines()]


def arguments_of(precision):
    return (RECORDS / f"{precision}.arguments").read_text().splitlines()


def linux_events(precision):
    return events_in((RECORDS / f"{precision}.jsonl").read_bytes())


def windows_events(precision):
    return events_in(subprocess.check_output([GLASSCHAT, *arguments_of(precision)], input=b""))


def largest_difference(precision):
    """Of the log-probabilities of two replies, which must have the same tokens."""
    start, *tokens, _ = windows_events(precision)
    their_start, *theirs, _ = linux_events(precision)
    assert (start["backend"], start["precision"]) == ("cpu", precision)
    assert start["prompt_ids"] == their_start["prompt_ids"]
    assert [token["id"] for token in tokens] == [token["id"] for token in theirs]
    error = max(abs(a["logprob"] - b["logprob"]) for a, b in zip(tokens, theirs, strict=True))
    print(f"{precision}: {len(tokens)} log-probabilities within {error:.1e} of Linux's")
    return error


def test_an_exact_reply_is_that_of_linux():
    assert largest_difference("exact") < 1e-4


def test_a_q8_reply_is_that_of_linux_given_the_same_converted_weights(home):
    """The two systems' libraries round differently, so their conversions are not quite alike."""
    assert "blue" in windows_events("q8")[-1]["text"]
    [ours] = home.glob("cache/weights/*/q8-*")
    [theirs] = RECORDS.glob("home/cache/weights/*/q8-*")
    assert ours.stat().st_size == theirs.stat().st_size
    shutil.copyfile(theirs, ours)
    assert largest_difference("q8") < 1e-4


def test_the_server_streams_the_same_reply():
    _, prompt, _, model, *_ = arguments_of("exact")
    _, *tokens, end = linux_events("exact")
    command = [GLASSCHAT, "serve", "-m", model, "--precision", "exact", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            server = Served(re.search(r"http://127\.0\.0\.1:\d+", line)[0])
            messages = [{"role": "user", "content": prompt}]
            chunks = server.chat(messages, temperature=0, max_tokens=len(tokens), stream=True)
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == end["text"]
        finally:
            process.kill()
