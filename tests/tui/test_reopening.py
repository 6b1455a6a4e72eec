"""Chats that pass between runs, models, the shell and the app."""

from contextlib import closing

import pytest

from glasschat.engine.options import DEFAULT_MODEL, ModelOptions
from glasschat.tui.commands import root
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.store import Store
from glasschat.tui.settings import load_settings, settings_path
from tests.support import tiny
from tests.support.app import WORDY, screenless
from tests.support.servers import Llama, mocked

RESUME = {"resume": True}


@pytest.fixture
def base(folder, tmp_path):
    copy = tiny.copy(folder, tmp_path / "base")
    (copy / "chat_template.jinja").unlink(missing_ok=True)
    tiny.edit_json(copy / "tokenizer_config.json", chat_template=None)
    return copy


@pytest.fixture
def saved(cli, folder):
    cli("generate", "--save", "first", "-m", folder, "--max-tokens", "3", "--system", "Mine.")


def last():
    with closing(Store(store_path())) as store:
        return store.load("last")


def write_settings(text):
    settings_path().parent.mkdir(parents=True, exist_ok=True)
    settings_path().write_text(text)


async def test_a_message_sent_to_a_deleted_chat_goes_back_to_the_box(saved, cli):
    async with screenless(None, RESUME) as chat:
        chat.session.drafter.set_text("precious")
        await chat.session.storage.flush()
        cli("history", "delete", "last")
        await chat.do(chat.session.sender.send)
        await chat.until(lambda: "deleted outside" in chat.text)
        assert chat.state.composition.draft.text == "precious"
    assert (last().draft, last().path()) == ("precious", [])


async def test_opening_the_open_chat_shows_what_the_shell_added(saved, cli):
    async with screenless(None, RESUME) as chat:
        cli("generate", "-c", "lighthouse")
        (found,) = await chat.session.storage.summaries("lighthouse")
        await chat.do(chat.session.switcher.open_stored, found.id, found.hit)
        assert chat.state.spotlight.node.text == "lighthouse"


async def test_continuing_says_why_the_store_was_not_read(folder, saved):
    async with screenless(folder, RESUME | {"save": False}) as chat:
        assert "--no-save" in chat.text
    store_path().write_bytes(b"junk" * 2000)
    async with screenless(folder, RESUME) as chat:
        assert "is damaged" in chat.text


@pytest.mark.parametrize("afresh", [False, True])
async def test_a_chat_that_is_only_a_draft_remembers_its_model(folder, base, afresh):
    async with screenless(folder) as chat:
        if afresh:
            await chat.do(chat.session.switcher.start_afresh)
        chat.session.drafter.set_text("later")
    async with screenless(base):
        pass
    async with screenless(None, RESUME) as chat:
        assert chat.engine.info.chat
        assert (chat.conversation.raw, chat.conversation.draft) == (False, "later")


async def test_a_setting_changed_with_no_model_loaded_is_remembered(saved):
    async with screenless(None, RESUME) as chat:
        chat.engine.close()
        await chat.do(chat.session.tuner.set_from_command, "temperature 0.25")
    assert last().setup["sampling"]["temperature"] == 0.25


async def test_the_system_flag_never_rewrites_a_chat_opened_later(folder, saved):
    async with screenless(folder, system="Flag.") as chat:
        chat.engine.close()  # as when loading is cancelled
        await chat.do(chat.session.switcher.open_stored, "last")
        assert chat.conversation.system == "Mine."
    async with screenless(folder, RESUME, system="Flag.") as chat:
        assert chat.conversation.system == "Flag."


async def test_an_empty_chat_takes_the_system_prompt_of_the_model_chosen(folder, own_folder):
    write_settings(f"[models.'{folder}']\nsystem = 'A'\n[models.'{own_folder}']\nsystem = 'B'")
    async with screenless(folder) as chat:
        await chat.do(chat.session.models.switch, str(own_folder))
        assert chat.conversation.system == "B"
        await chat.do(chat.session.tuner.set_system_prompt, "By hand")
        await chat.do(chat.session.models.switch, str(folder))
        assert chat.conversation.system == "By hand"


async def test_an_older_chat_knows_the_folder_in_use_and_saves_only_its_own_settings(folder):
    async with screenless(folder, temperature=0.3, **WORDY) as chat:
        chat.session.drafter.set_text("hi")
        await chat.do(chat.session.sender.send)
        chat.conversation.setup = {}
        chat.session.storage.note(chat.conversation)
    async with screenless(None, RESUME) as chat:
        assert (chat.text, chat.state.sampling.temperature) == ("", 0.3)
        await chat.do(chat.session.tuner.save_as_default)
    assert load_settings().defaults == {"temperature": 0.3, **WORDY}


async def test_the_default_models_table_is_not_a_servers_or_an_adapters(folder):
    write_settings(f'[models."{DEFAULT_MODEL}"]\ntemperature = 1.5\nsystem = "Not yours"')
    with mocked(Llama()) as mock:
        async with screenless(None, server=mock.url, temperature=0.2) as chat:
            await chat.do(chat.session.tuner.save_as_default)
            assert load_settings().models[DEFAULT_MODEL]["temperature"] == 1.5
            chat.engine.options = ModelOptions(adapter="lora")
            await chat.do(chat.session.switcher.start_afresh)
            assert chat.conversation.system == ""


@pytest.mark.parametrize("flag", ["--regex", "--json-schema"])
def test_an_empty_flag_lifts_a_remembered_constraint(cli, folder, flag):
    cli("generate", "--save", "x", "-m", folder, "--json-schema", '{"type": "boolean"}')
    cli("generate", "-c", "y", flag, "", "--max-tokens", "3")
    sampling = last().leaf.sampling
    assert (len(last().path()), sampling.regex, sampling.json_schema) == (4, None, None)


def test_no_save_holds_before_a_command(cli, folder, monkeypatch):
    launched = {}
    monkeypatch.setattr(root, "_open_app", lambda flags, **launch: launched.update(launch))
    cli("--no-save", "tour")
    assert launched["save"] is False
    cli("--no-save", "generate", "--save", "x", "-m", folder, "--max-tokens", "1")
    assert not store_path().exists()


def test_imported_messages_are_not_recalled(saved, cli, tmp_path):
    (tmp_path / "data.json").write_text('[{"role": "user", "content": "theirs"}]')
    cli("history", "import", tmp_path / "data.json")
    with closing(Store(store_path())) as store:
        assert last().label == "theirs"
        assert [prompt.typed for prompt in store.sent_prompts()] == ["first"]
