import gc
import io
import json
import math
import os
import random
import shutil
import signal
import sys
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from glasschat.tui.commands.main import run
from tests.support.quick import quick_tests

# Under xdist, the process that only deals out the tests reads this file too.
lazy from benchmarks.gguf_writer import write_gguf
lazy from glasschat.engine import load
lazy from tests.support import encoders, tiny

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(20_000)  # as in the app: drawing makes many objects that soon go by themselves


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: for everyday work; see tests/support/quick.py")
    # Hypothesis cannot see what refers to its generator once `gc.freeze` has been called.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random`")
    # A shell's background job ignores Ctrl+C, and so would every program that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` looks at the marks
def pytest_collection_modifyitems(items):
    for item in quick_tests(items):
        item.add_marker("quick")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all of torch and transformers


def pytest_unconfigure():
    gc.unfreeze()  # or libraries report leaks as Python ends


def share(folder, link):
    with suppress(OSError):  # Windows lets few users make links, and the tests are then slower
        link.symlink_to(folder, target_is_directory=True)


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    os.environ["GLASSCHAT_HOME"] = str(home := tmp_path_factory.mktemp("home"))
    (home / "cache").mkdir()
    whole_run = home.parent.parent if "PYTEST_XDIST_WORKER" in os.environ else home.parent
    for kind in ("kernels", "phrases"):  # slow to make, and the same for every worker
        (whole_run / kind).mkdir(exist_ok=True)
        share(whole_run / kind, home / "cache" / kind)
    return home / "cache"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, shared_cache):
    """Settings and conversations are each test's own; compiled kernels are shared."""
    (folder := tmp_path / "home").mkdir()
    share(shared_cache, folder / "cache")
    monkeypatch.setenv("GLASSCHAT_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def same_luck(monkeypatch):
    """A reply that is given no seed gets a new one, but the same in every run of a test."""
    seeds = SimpleNamespace(randbits=random.Random(0).getrandbits)
    monkeypatch.setattr("glasschat.engine.sampling.settings.secrets", seeds)


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    return cache(lambda variant: tiny.write(tmp_path_factory.mktemp(variant) / variant, variant))


@pytest.fixture(scope="session")
def with_encoder(tmp_path_factory):
    return cache(
        lambda variant: encoders.write(tmp_path_factory.mktemp(variant) / variant, variant)
    )


@pytest.fixture(scope="session")
def folder(checkpoints):
    return checkpoints("llama")


@pytest.fixture
def own_folder(folder, tmp_path):
    return tiny.copy(folder, tmp_path / "model")


@pytest.fixture(scope="session")
def model(folder):
    return load(folder, backend="cpu")


@pytest.fixture(scope="session")
def smol():
    return load(tiny.SMOL, backend="cpu")


@pytest.fixture(scope="session")
def llama_tool():
    def find(name):
        if (path := shutil.which(name)) is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
        return path

    return find


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, monkeypatch):
    # Or a slow machine would add lines of progress to what a command says.
    monkeypatch.setattr("glasschat.tui.commands.output.QUIET_SECONDS", math.inf)

    def call(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def smol_gguf(smol, tmp_path_factory):
    return write_gguf(
        smol.checkpoint.files[0].parent, tmp_path_factory.mktemp("gguf") / "smol.gguf"
    )
