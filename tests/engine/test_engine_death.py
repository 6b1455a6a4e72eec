"""Real engine processes, ended in the ways that they really end."""

import asyncio
import os
import re
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from glasschat.engine import GlasschatError, machine
from glasschat.engine.service import failures
from glasschat.engine.service.client import EngineClient, EngineStoppedError
from glasschat.engine.service.requests import ConvertedCopies, CountTokens, ListModels
from tests.platforms.marks import posix_only
from tests.support.waiting import eventually, until

SECRET = "the-users-own-words"


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSCHAT_HOME", str(tmp_path / "own"))
    return tmp_path / "own/cache/logs"


@pytest.fixture(autouse=True)
def vmstat(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "no-cgroups")
    monkeypatch.setattr(machine, "VMSTAT", tmp_path / "vmstat")
    machine.VMSTAT.write_text("pgfault 9\noom_kill 3\n")
    return machine.VMSTAT


@pytest.fixture
async def start(tmp_path, monkeypatch):
    """Starts an engine, in which the modules given take the place of the installed ones."""
    clients = []

    def start(**modules):
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        deaths = []
        client = EngineClient(deaths.append)
        client.deaths = deaths
        clients.append(client)
        return client

    yield start
    for client in clients:
        client.close()


def log_of(message):
    return Path(re.search(r"The log is (.*)\.$", message)[1]).read_text()


async def reason_for(client, request):
    with pytest.raises(EngineStoppedError) as caught:
        await client.ask(request)
    assert client.deaths == [str(caught.value)]
    return str(caught.value)


# A real fault stops the thread that made it. A signal from outside may go to the other thread,
# which then reads this one's frames while they change. So the engine raises it on itself.
FAULT = """
import signal, sys
def served_models(text, current):
    signal.raise_signal({:d})
sys.modules["glasschat.engine.generation.remote"] = sys.modules[__name__]
"""


@posix_only
@pytest.mark.parametrize(
    ("name", "oom_kills", "expected"),
    [
        ("SIGKILL", 3, "was stopped by SIGKILL"),
        ("SIGKILL", 4, "ran out of memory"),
        ("SIGSEGV", 4, "crashed with SIGSEGV"),
    ],
)
async def test_a_signal_is_named_and_memory_is_blamed_only_on_evidence(
    start, vmstat, logs, name, oom_kills, expected
):
    client = start(sitecustomize=FAULT.format(signal.Signals[name]))
    await client.ask(ConvertedCopies())
    vmstat.write_text(f"oom_kill {oom_kills}\n")
    reason = await reason_for(client, ListModels(SECRET))
    assert expected in reason
    assert ("memory" in reason) == ("memory" in expected)
    assert await reason_for(client, ConvertedCopies()) == reason
    assert client.memory() == 0
    log = log_of(reason)
    assert "request: ListModels" in log
    assert "numpy" in log
    assert SECRET not in log
    for frame in ("in served_models\n", "in serve\n"):
        assert (frame in log) == (name == "SIGSEGV")
    assert [stat.S_IMODE(file.stat().st_mode) for file in logs.iterdir()] == [0o600]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import a_lost_part", "could not start (ModuleNotFoundError for a_lost_part)"),
        (f"raise ValueError('{SECRET}')", "could not start (ValueError)"),
        (f"import os; os.write(2, b'{SECRET}'); os._exit(7)", "exit status 7"),
    ],
)
async def test_a_broken_installation_is_reported(start, source, expected):
    reason = await reason_for(start(numpy=source), CountTokens(SECRET))
    assert expected in reason
    assert SECRET not in reason + log_of(reason)


BUG = """
import sys
def served_models(text, current):
    print(text, file=sys.stderr)
    try:
        int(text)
    except ValueError as error:
        raise {}(text) from error
sys.modules["glasschat.engine.generation.remote"] = sys.modules[__name__]
"""


async def test_a_bug_is_logged_without_its_message_and_the_engine_goes_on(start):
    client = start(sitecustomize=BUG.format("KeyError"))
    with pytest.raises(GlasschatError, match="bug in glasschat") as caught:
        await client.ask(ListModels(SECRET))
    log = log_of(str(caught.value))
    for expected in ("request: ListModels", "KeyError", "ValueError", "line 8 in served_models"):
        assert expected in log
    assert SECRET not in log
    assert await client.ask(ConvertedCopies()) == 0
    assert client.deaths == []


async def test_a_panic_ends_the_engine_and_is_logged_without_its_message(start):
    client = start(sitecustomize=BUG.format("BaseException"))
    reason = await reason_for(client, ListModels(SECRET))
    assert "unhandled BaseException" in reason
    assert "in served_models" in log_of(reason)
    assert SECRET not in reason + log_of(reason)


BAD_READ = """
import sys
def served_models(text, current):
    import numpy
    numpy.lib.stride_tricks.as_strided(numpy.zeros(1), (2,), (1 << 45,)).sum()
sys.modules["glasschat.engine.generation.remote"] = sys.modules[__name__]
"""


async def test_a_read_of_unmapped_memory_is_named_in_the_systems_own_terms(start):
    reason = await reason_for(start(sitecustomize=BAD_READ), ListModels(SECRET))
    assert re.search(r"crashed with (SIGSEGV|SIGBUS|0xC0000005 \(access violation\))", reason)
    assert "in served_models" in log_of(reason)


CHATTER = """
import os, sys
os.write(1, b"a banner\\nwith no end")
os.write(2, b"a warning\\n")
def served_models(text, current):
    os.write(1, b"more")
    os.write(2, text.encode())
    raise BaseException(os.read(0, 1))
sys.modules["glasschat.engine.generation.remote"] = sys.modules[__name__]
"""


async def test_what_other_code_prints_or_reads_never_mixes_with_the_pipes(start):
    client = start(sitecustomize=CHATTER)
    assert await client.ask(ConvertedCopies()) == 0
    reason = await reason_for(client, ListModels(SECRET))
    assert "unhandled BaseException" in reason
    assert not re.search(f"{SECRET}|warning", log_of(reason))


async def test_the_log_says_why_python_itself_could_not_start(start, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "no-such-encoding")
    assert "no-such-encoding" in log_of(await reason_for(start(), ConvertedCopies()))


async def test_the_engine_and_not_its_launcher_is_measured_and_ended(start):
    client = start()
    await client.ask(ConvertedCopies())
    started = psutil.Process(client.process.pid)
    engine = [started, *started.children()]
    largest = max(process.memory_info().rss for process in engine)
    assert client.memory() == pytest.approx(largest, 0.1)
    client.close()
    until(lambda: not any(process.is_running() for process in engine))


async def test_the_reason_is_given_where_no_log_can_be_written(start, logs):
    logs.parent.mkdir(parents=True)
    logs.touch()
    reason = await reason_for(start(numpy="import a_lost_part"), CountTokens(""))
    assert "a_lost_part" in reason
    assert "No log could be written" in reason


async def test_closing_is_not_a_death(start, logs):
    others = set(threading.enumerate())
    client = start()
    listeners = set(threading.enumerate()) - others
    waiting = asyncio.create_task(client.ask(ConvertedCopies()))
    await asyncio.sleep(0)
    client.close()
    with pytest.raises(EngineStoppedError, match="closed"):
        await waiting
    await eventually(lambda: not any(thread.is_alive() for thread in listeners))
    await asyncio.sleep(0)  # for whatever they told the event loop last
    assert client.deaths == []
    assert not logs.exists()


async def test_a_large_request_to_a_stopped_engine_leaves_the_event_loop_free(start):
    client = start()
    await client.ask(ConvertedCopies())
    engine = psutil.Process(client.process.engine_pid)
    engine.suspend()
    large = asyncio.create_task(client.ask(CountTokens("word " * 800_000)))
    small = asyncio.create_task(client.ask(ConvertedCopies()))
    await asyncio.sleep(0)  # a blocking write would never come back from here
    engine.resume()
    with pytest.raises(GlasschatError, match="No model is loaded"):
        await large
    assert await small == 0


def test_the_last_failure_is_the_newest_whole_log(logs):
    assert failures.last_failure() is None
    failures.log_failure("An older one.", "Load", "")
    failures.log_failure("It broke: badly.", "Write", "what happened: only a frame")
    (logs / "engine-99990101-000000-half-written.log").touch()
    when, _, cause = failures.last_failure().partition(": ")
    assert cause == "It broke: badly."
    assert datetime.strptime(when, "%Y-%m-%d %H:%M:%S %z") <= datetime.now(UTC)


def test_logs_are_bounded_and_whole_with_several_writers(logs, monkeypatch):
    monkeypatch.setattr(failures.diagnosis, "versions", str)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: failures.log_failure("x", "Load", "y" * 10**6), range(50)))
    newest = log_of(failures.log_failure("x", "Load", "the newest"))
    assert newest.endswith("the newest\n")
    sizes = sorted(file.stat().st_size for file in logs.iterdir())
    assert 1 < len(sizes) <= 20
    assert set(sizes[1:]) == {failures.LOG_BYTES + 1}


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/app", "app/memory.events"), ("4:memory:/app", "memory/app/memory.oom_control")],
)
def test_our_own_control_group_outranks_the_machines_count(tmp_path, monkeypatch, membership, file):
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    machine.MEMBERSHIP.write_text(membership)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("under_oom 0\noom_kill 1\n")
    assert machine.oom_kills() == 1
