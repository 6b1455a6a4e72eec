"""What a chat remembers, and saving settings as the default."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine.options import DEFAULT_MODEL, ModelOptions
from glasschat.engine.sampling.settings import Sampling
from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.store import Store
from glasschat.tui.remembered import (
    last_model,
    remember,
    remember_model,
    same_model_options,
    setup_for,
)
from glasschat.tui.settings import Settings, load_settings, settings_path
from glasschat.tui.settings_writer import save_defaults
from tests.support import tiny
from tests.support.conversations import exchange_of, reimported

SMOL_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"


def remembering(sampling=None, **options):
    conversation = exchange_of(system="Mine.")
    remember(conversation, ModelOptions(**options), sampling or {})
    store = Store(None)
    store.save(conversation)
    return store.load("last")


def test_flags_outrank_the_chat_which_outranks_the_settings():
    options = {"model": "a/b", "adapter": "c/d", "context": 64, "precision": "q8"}
    sampling = {"temperature": 0.2, "regex": "a", "stop": ("x",)}
    chat = remembering(sampling, threads=7, **options)
    settings = Settings("e/f", defaults={"temperature": 1, "tokenizer": "g/h", "system": "No."})
    setup, notice = setup_for(chat, settings, {})
    assert (setup.options, setup.sampling) == (ModelOptions(**options), sampling)
    assert (setup.system, notice) == ("Mine.", "")
    flags = {"json_schema": "{}", "system": "Flag.", "backend": "torch"}
    setup, _ = setup_for(chat, settings, flags)
    assert Sampling(**setup.sampling) == Sampling(0.2, json_schema="{}", stop=("x",))
    assert (setup.system, setup.options.adapter, setup.options.backend) == ("Flag.", "c/d", "torch")
    setup, _ = setup_for(chat, Settings(), {"model": "other/model"})
    assert (setup.options, setup.sampling) == (
        ModelOptions("other/model", precision="q8"),
        sampling,
    )


def test_a_chat_keeps_its_model_when_the_default_changes():
    chat = remembering()
    assert setup_for(chat, Settings(), {})[0].options.model == DEFAULT_MODEL
    chat.setup["options"]["model"] = None  # as earlier releases stored the default
    assert setup_for(chat, Settings("e/f"), {})[0].options.model == SMOL_360M
    served = remembering(server="http://localhost:1")
    assert setup_for(served, Settings(), {})[0].options.model is None


@pytest.mark.parametrize(
    ("stored", "meant"),
    [({}, {"model": SMOL_360M}), ({"model": "a/b"},) * 2, ({"adapter": "c/d"},) * 2],
)
def test_the_last_model_outlasts_a_change_of_the_default(stored, meant):
    store = Store(None)
    store.remember("last model", json.dumps([SMOL_360M, stored]))
    assert last_model(store, Settings()) == meant
    assert last_model(store, Settings("e/f")) == {}
    remember_model(store, ModelOptions(), Settings())
    assert last_model(store, Settings()) == {"model": DEFAULT_MODEL}


def test_paths_are_anchored_and_credentials_left_out(own_folder, monkeypatch):
    monkeypatch.chdir(own_folder.parent)
    chat = remembering(model="model")
    options = setup_for(chat, Settings(), {})[0].options
    assert options.model == str(own_folder)
    assert same_model_options(options, ModelOptions("model"))
    assert not same_model_options(options, ModelOptions("model", context=32))
    own_folder.rename("moved")
    assert "not there now" in setup_for(chat, Settings(), {})[1]
    assert "secret" not in exchange.to_json(remembering(server="http://me:secret@host/v1?k=secret"))


@pytest.mark.parametrize(
    "field", ["model", "adapter", "tokenizer", "chat_template", "draft", "server", "base", "alone"]
)
def test_an_imported_chat_names_nothing_that_would_be_fetched(folder, tmp_path, field):
    options = {"model": str(folder)}
    assert setup_for(reimported(remembering(**options)), Settings(), {})[0]
    if field in ("base", "alone"):
        config = {"base_model_name_or_path": "nobody/nothing"}
        (tmp_path / "adapter_config.json").write_text(json.dumps(config))
        (tmp_path / "adapter_model.safetensors").touch()
        options = {"model" if field == "base" else "adapter": str(tmp_path)}
    else:
        options[field] = "nobody/nothing"
    chat = reimported(remembering(**options))
    setup, notice = setup_for(chat.duplicate(), Settings(), {})
    assert setup is None
    assert "nobody/nothing" in notice or str(tmp_path) in notice
    assert setup_for(chat, Settings(), {"model": str(folder)})[0].options == ModelOptions(
        str(folder)
    )
    remember(chat, ModelOptions(**options), {})
    assert setup_for(chat, Settings(), {})[0].options == ModelOptions(**options)


def test_an_older_chat_finds_its_model_by_name(smol):
    chat = exchange_of()
    assert setup_for(chat, Settings(), {})[0] is None
    chat.leaf.model = smol.info.label
    chat.leaf.sampling = replace(chat.leaf.sampling, temperature=0.1)
    setup, _ = setup_for(chat, Settings(), {})
    assert same_model_options(setup.options, ModelOptions(tiny.SMOL))
    assert Sampling(**setup.sampling) == Sampling(temperature=0.1)


@given(
    group=st.sampled_from(["options", "sampling"]),
    name=st.sampled_from(["model", "context", "revision", "server", "draft", "stop", "top_k"]),
    value=st.sampled_from([None, -1, 1.5, True, "", "\0", "/", "../..", "x" * 9999, [1], {}]),
    imported=st.booleans(),
)
def test_damaged_values_give_a_setup_or_a_notice(group, name, value, imported):
    chat = remembering(model="a/b")
    chat.setup[group][name] = value
    chat.imported = imported
    setup, notice = setup_for(chat, Settings(), {})
    assert (setup is None) == bool(notice)


texts = st.text(st.sampled_from('a"\\\n\r\x1b\x7f\0é🙂 #'), min_size=1, max_size=5)


@given(
    sampling=st.fixed_dictionaries(
        {},
        optional={
            "temperature": st.floats(0, 100),
            "top_k": st.integers(0, 99),
            "seed": st.none() | st.just(2**64 - 1),
            "think": st.booleans(),
            "stop": st.lists(texts, max_size=2).map(tuple),
            "json_schema": st.just('{"type": "string"}'),
        },
    )
)
def test_saved_defaults_read_back_equal_and_keep_the_rest(sampling):
    settings_path().write_text(
        '# mine\n[Defaults]\npreset = "creative"\nTop-K = 3\nthreads = 2 # two\n'
        '[models."a/b"]\ntemperature = 9\nregex = "x"\ncontext = 64\n[models.other]\ntop-k = 1\n'
    )
    settings = load_settings()
    save_defaults(settings, sampling, "a/b")
    assert settings == load_settings()
    for model in ("a/b", "c/d"):
        assert Sampling(**settings.setup({"model": model}).sampling) == Sampling(**sampling)
    assert settings.setup({"model": "a/b"}).options == ModelOptions("a/b", threads=2, context=64)
    assert settings.models["other"] == {"top_k": 1}
    assert all(comment in settings.source for comment in ("# mine", "# two"))
