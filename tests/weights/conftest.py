from functools import cache

import pytest

from tests.support.ggufs import write_source


@pytest.fixture(scope="session")
def gguf_sources(tmp_path_factory):
    return cache(lambda name: write_source(tmp_path_factory.mktemp(name), name))
