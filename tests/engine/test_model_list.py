"""The list of models, against what the loader finds when it really opens each."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import GlasschatError, ModelOptions
from glasschat.engine.model_list import list_models
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.formats.gguf_header import peek_header
from glasschat.weights.sources.catalogue import find_listed
from glasschat.weights.sources.names import parse_hub_id
from glasschat.weights.sources.recommended import RECOMMENDED
from tests.support import tiny
from tests.support.stores import stores  # noqa: F401

pytestmark = pytest.mark.usefixtures("stores")


def by_model(**arguments):
    return {model.model: model for model in list_models(**arguments)}


def test_chat_and_base_are_what_the_loader_finds():
    here = [model for model in list_models() if model.downloaded]
    for model in here:
        assert model.chat == (open_checkpoint(model.model).text.chat_template is not None), model
    assert {(model.source, model.chat) for model in here} == {
        (source, chat)
        for source in ("Hugging Face", "LM Studio", "ollama")
        for chat in (True, False)
    }


def test_a_template_that_is_added_later_is_noticed(tmp_path):
    assert by_model()["you/tiny"].chat is False
    (tmp_path / "hub/models--you--tiny/snapshots/abc/chat_template.jinja").write_text("{{ 1 }}")
    assert by_model()["you/tiny"].chat is True


def test_a_damaged_file_is_of_unknown_kind(tmp_path):
    file = tmp_path / ".lmstudio/models/me/tiny/Studio-chat.gguf"
    file.write_bytes(file.read_bytes()[:300])
    assert by_model()[str(file)].chat is None


def test_a_peek_agrees_with_the_gguf_package_and_survives_damage(tmp_path):
    file = tmp_path / ".lmstudio/models/me/tiny/Studio-chat.gguf"
    fields = {name: field.contents() for name, field in gguf.GGUFReader(file).fields.items()}
    assert peek_header(file).fields == {
        name: value
        for name, value in fields.items()
        if not isinstance(value, list) and not name.startswith("GGUF.")
    }
    start = file.read_bytes()[:30_000]

    @given(st.integers(0, 1200), st.binary(min_size=1, max_size=8))
    def damaged(place, noise):
        file.write_bytes(start[:place] + noise + start[place + len(noise) :])
        try:
            peek_header(file)
        except GlasschatError as error:
            assert re.search("damaged|not supported", str(error))  # noqa: PT017

    damaged()


def test_the_verdict_on_memory_is_the_loaders(monkeypatch):
    from glasschat.engine import footprint

    checkpoint = open_checkpoint("me/tiny")
    context = footprint.default_context(checkpoint.spec)
    needed = by_model()["me/tiny"].memory
    monkeypatch.setattr(footprint, "free_memory", lambda: needed)
    footprint.check_fits(checkpoint, "exact", context, on_torch=False)
    assert by_model(free=needed)["me/tiny"].fit == "fits"
    monkeypatch.setattr(footprint, "free_memory", lambda: needed - 1)
    with pytest.raises(GlasschatError, match="would fit with --precision q8"):
        footprint.check_fits(checkpoint, "exact", context, on_torch=False)
    assert by_model(free=needed - 1)["me/tiny"].fit == "fits at q8"
    assert by_model(free=0)["me/tiny"].fit == "too large"


@pytest.mark.parametrize(
    ("options", "name", "source", "added"),
    [
        ({"model": "ME/tiny"}, "me/tiny", "Hugging Face", 0),
        ({"model": "hub/models--me--tiny/snapshots/abc/"}, "me/tiny", "Hugging Face", 0),
        ({"model": "studio-base"}, "Studio-base", "LM Studio", 0),
        ({"model": "small"}, "small:latest", "ollama", 0),
        ({}, "ibm-granite/granite-4.0-350m", "to download", 0),
        ({"model": "me/tiny", "revision": "v2"}, "me/tiny@v2", "to download", 1),
        ({"model": "./model"}, "model", "folder", 1),
        ({"model": "chat.gguf"}, "chat", "file", 1),
        ({"model": "./gone"}, "./gone", "not found", 1),
    ],
)
def test_the_current_model_is_listed_once(own_folder, monkeypatch, options, name, source, added):
    monkeypatch.chdir(own_folder.parent)
    listed = list_models(ModelOptions(**options))
    assert [(model.name, model.source) for model in listed if model.current] == [(name, source)]
    assert len(listed) == len(list_models()) + added


@pytest.mark.parametrize("name", ["a/b@v1", "a/b:Q4_0", "hf.co/a/b/tree/v1/c", "a/b/blob/x/d.gguf"])
def test_a_revision_goes_into_the_full_name(name):
    full = ModelOptions(name, revision="refs/pr/3").full_name
    assert parse_hub_id(full) == parse_hub_id(name, "refs/pr/3")


@pytest.mark.parametrize(
    ("gigabytes", "suggested"),
    [
        (0.1, []),
        (1, ["SmolLM2-135M-Instruct"]),
        (7, ["SmolLM2-1.7B-Instruct", "Qwen3.5-4B"]),
        (30, ["SmolLM2-1.7B-Instruct", "Qwen3.6-35B-A3B-GGUF:Q4_K_M"]),
    ],
)
def test_the_suggestions_follow_the_free_memory(gigabytes, suggested):
    listed = list_models(free=int(gigabytes * 1e9))
    assert [model.name.split("/")[1] for model in listed if model.suggested] == suggested


def test_a_recommended_model_answers_to_its_short_name_and_is_in_the_docs():
    docs = (Path(__file__).parents[2] / "docs/models.md").read_text().splitlines()
    for model in RECOMMENDED:
        assert find_listed(model.model.split("/")[1]) == parse_hub_id(model.model)
        assert any(f"`{model.model}`" in row and model.checked_on in row for row in docs)


def test_a_recommended_gguf_is_listed_once_after_its_download(tmp_path):
    name = "ggml-org/gpt-oss-20b-GGUF:MXFP4"
    assert by_model()[name].checked_on == "random weights"
    root = tmp_path / "hub/models--ggml-org--gpt-oss-20b-GGUF"
    file = root / "snapshots/abc/gpt-oss-20b-MXFP4.gguf"
    file.parent.mkdir(parents=True)
    shutil.copy(tmp_path / "chat.gguf", file)
    listed = by_model()
    assert (name in listed, listed[str(file)].checked_on) == (False, "random weights")


def test_a_second_listing_imports_nothing_heavy():
    list_models()
    script = "import sys, glasschat.engine.model_list as m; m.list_models(); print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_the_command_leads_with_names_that_open_and_keeps_its_json_fields(cli):
    heading, *rows = cli("models").out.splitlines()
    assert heading.split()[:2] == ["model", "kind"]
    here = [row.split()[0] for row in rows if "downloaded" in row]
    assert len({open_checkpoint(name).files for name in here}) == 6
    line = next(line for line in cli("models", "--json").lines if line["name"] == tiny.SMOL)
    assert json.dumps(line).startswith(
        f'{{"name": "{tiny.SMOL}", "model": "{tiny.SMOL}", "source": "to download", '
        '"size": 269000000, "licence": "apache-2.0", "fit": "fits", "chat": true'
    )
