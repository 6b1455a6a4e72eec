"""The session alone: no screen, and no child process."""

import ast
import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import glasschat.tui
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.store import Store
from glasschat.tui.files import TextFile
from glasschat.tui.session.document import end_of
from glasschat.tui.session.state import Mode
from glasschat.tui.settings import load_settings
from tests.support import tiny
from tests.support.app import WORDY, screenless


async def send(chat, text):
    chat.session.drafter.set_text(text)
    await chat.do(chat.session.sender.send)


async def send_during_reply(chat, *texts):
    chat.engine.client.may_write.clear()
    for text in texts:
        chat.session.drafter.set_text(text)
        chat.session.submit(chat.session.sender.send)
        await chat.session.intents.join()


def sent(chat):
    return [node.text for node in chat.conversation.path() if node.role == "user"]


def box(chat):
    return chat.state.composition.draft.text


async def test_a_branch_that_meets_its_token_limit_shows_the_next_candidates(folder):
    async with screenless(folder, **WORDY) as chat:
        await send(chat, "hi")
        await chat.do(chat.session.navigator.go_to, chat.leaf, 0)
        await chat.do(chat.session.stepper.pick, "zz")
        assert (chat.leaf.reason, chat.state.at_next) == ("length", True)
        offered = chat.state.step
        await chat.do(chat.session.stepper.advance)
        written = chat.leaf.steps[-1]
        assert (written.id, written.logprob) == (offered.id, offered.logprob)


@pytest.fixture
def plain(tmp_path):
    return tiny.write(tmp_path / "plain", "gpt2", template=None)


def test_only_the_session_writes_its_state():
    root = Path(glasschat.tui.__file__).parent
    owned = {"state", "_state", "session", "_session", "conversation", "composition", "engine"}
    files = [root / "app.py", root / "input_queue.py"]
    files += [
        path for part in ("actions", "screens", "widgets") for path in (root / part).rglob("*.py")
    ]
    writes = [
        f"{path.name}: {ast.unparse(node)}"
        for path in files
        if "inspector" not in path.parts  # its `state` is its own
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if owned & set(ast.unparse(node.value).split("."))
    ]
    assert (len(files) > 30, writes) == (True, [])


async def test_messages_sent_during_a_reply_wait_their_turn_and_are_stored_meanwhile(folder):
    async with screenless(folder, **WORDY) as chat:
        await send_during_reply(chat, "one", "two", "three")
        await chat.session.storage.flush()
        assert (sent(chat), Store(store_path()).load("last").draft) == (["one"], "two\n\nthree")
        chat.engine.client.may_write.set()
        await chat.settle()
        assert (sent(chat), chat.conversation.draft) == (["one", "two", "three"], "")
        assert [len(node.ids) for node in chat.conversation.path()[1::2]] == [12, 12, 12]


@pytest.mark.parametrize("interruption", ["stop", "toggle_step_mode"])
async def test_stopping_a_reply_returns_the_queue_to_the_box(folder, interruption):
    async with screenless(folder, **WORDY) as chat:
        await send_during_reply(chat, "one", "two")
        chat.session.drafter.set_text("three")
        await chat.do(getattr(chat.session, interruption))
        assert (sent(chat), box(chat)) == (["one"], "two\n\nthree")


async def test_a_queued_message_that_fails_comes_back_before_those_behind_it(folder):
    async with screenless(folder, context=96, **WORDY) as chat:
        await send_during_reply(chat, "one", "9" * 200, "three")
        chat.engine.client.may_write.set()
        await chat.settle()
        assert (sent(chat), box(chat)) == (["one"], "9" * 200 + "\n\nthree")


@pytest.mark.parametrize("ending", ["given up", "sent"])
async def test_an_edit_during_a_reply_returns_the_queue_as_it_was_typed(folder, ending):
    async with screenless(folder, **WORDY) as chat:
        await send_during_reply(chat, "one", "//quit")
        chat.session.submit(chat.session.drafter.edit_message)
        await chat.session.intents.join()
        if ending == "sent":
            await send_during_reply(chat, "edited")
        await chat.do(chat.session.stop)
        await chat.do(chat.session.stop)
        assert (sent(chat), box(chat)) == (["edited" if ending == "sent" else "one"], "//quit")


async def test_an_edit_that_is_refused_is_still_an_edit(folder):
    async with screenless(folder, context=96, **WORDY) as chat:
        await send(chat, "one")
        chat.session.drafter.set_text("draft")
        await chat.do(chat.session.drafter.edit_message)
        await send(chat, "9" * 200)
        assert box(chat) == "9" * 200
        await send(chat, "two")
        assert (sent(chat), box(chat)) == (["two"], "draft")


async def test_recalling_and_sending_keeps_the_draft(folder):
    async with screenless(folder, **WORDY) as chat:
        await send(chat, "old")
        chat.session.drafter.set_text("draft")
        await chat.do(chat.session.drafter.recall, 1)
        assert (box(chat), chat.conversation.draft) == ("old", "draft")
        await chat.do(chat.session.sender.send)
        assert (sent(chat), box(chat)) == (["old", "old"], "draft")


async def test_recall_outlasts_a_restart_but_not_a_deletion_or_no_save(folder):
    for text, save in (("kept", True), ("deleted", True), ("never stored", False)):
        async with screenless(folder, launch={"save": save}, **WORDY) as chat:
            await send(chat, text)
    async with screenless(folder, launch={"resume": True}) as chat:
        drafter = chat.session.drafter
        await chat.do(drafter.recall, 1)
        assert box(chat) == "deleted"
        await chat.do(drafter.recall, -1)
        await chat.do(chat.session.history.delete, chat.conversation.id)
        for _ in range(2):
            await chat.do(drafter.recall, 1)
            assert box(chat) == "kept"


async def test_every_fork_can_be_reached(folder):
    async with screenless(folder, **WORDY) as chat:
        navigator = chat.session.navigator
        await send(chat, "first")
        first_reply = chat.leaf
        await chat.do(chat.session.regenerate)
        await chat.do(chat.session.drafter.edit_message)
        await send(chat, "edited")
        await chat.do(navigator.flip, -1)
        assert sent(chat) == ["first"]
        await chat.do(navigator.flip, 1)
        assert sent(chat) == ["edited"]
        await chat.do(navigator.flip, -1)
        await chat.do(navigator.move_to_fork, 1)
        await chat.do(navigator.flip, -1)
        assert chat.leaf is first_reply


async def test_a_search_hit_on_another_branch_is_opened(folder):
    async with screenless(folder, **WORDY) as chat:
        await send(chat, "about Lizards9")
        await chat.do(chat.session.drafter.edit_message)
        await send(chat, "about kings")
        await chat.do(chat.session.switcher.start_afresh)
        (found,) = await chat.session.storage.summaries("lizards9")
        await chat.do(chat.session.switcher.open_stored, found.id, found.hit)
        assert (sent(chat), chat.state.spotlight.node.text) == (["about Lizards9"], sent(chat)[0])


@pytest.mark.parametrize("flags", [{}, {"model": "plain"}], ids=["last model", "flag"])
async def test_a_chat_opens_with_its_own_model_and_settings(folder, plain, flags):
    async with screenless(folder, system="Be brief.", **WORDY) as chat:
        await chat.do(chat.session.tuner.set_from_command, "temperature 0.2")
        await send(chat, "hi")
        name = chat.conversation.id
    async with screenless(plain):
        pass
    async with screenless(plain if flags else None) as chat:
        assert chat.conversation.raw
        await chat.do(chat.session.switcher.open_stored, name)
        await send(chat, "more")
        assert (chat.leaf.model, chat.leaf.sampling.temperature) == ("llama · exact · cpu", 0.2)
        assert (chat.conversation.system, len(chat.leaf.ids)) == ("Be brief.", 12)
        await chat.do(chat.session.switcher.start_afresh)
        assert (chat.conversation.system, chat.state.sampling.temperature) == ("", 0.7)


async def test_continuing_uses_the_chats_own_model_unless_a_flag_names_one(
    folder, plain, checkpoints
):
    async with screenless(folder, top_k=7, temperature=0.3, **WORDY) as chat:
        await send(chat, "hi")
    async with screenless(plain):
        pass
    async with screenless(None, launch={"resume": True}, top_k=9) as chat:
        sampling = chat.state.sampling
        assert (chat.engine.info.name, sampling.top_k, sampling.temperature) == ("llama", 9, 0.3)
    async with screenless(checkpoints("qwen3"), launch={"resume": True}) as chat:
        assert (chat.engine.info.name, chat.state.sampling.top_k) == ("qwen3", 7)
    async with screenless(plain, launch={"resume": True}) as chat:
        assert (sent(chat), "cannot go on with this chat" in chat.text) == (["hi"], True)


async def test_settings_made_by_hand_go_on_to_a_new_chat_and_can_become_the_default(folder):
    async with screenless(folder) as chat:
        await chat.do(chat.session.tuner.set_from_command, "Top-K=3")
        await chat.do(chat.session.tuner.set_from_command, "temperature 500")
        assert "from 0 to 100" in chat.text
        await chat.do(chat.session.switcher.start_afresh)
        assert chat.state.changes == {"top_k": 3}
        await chat.do(chat.session.tuner.save_as_default)
    assert load_settings().defaults == {"top_k": 3}


async def test_a_setting_changed_during_a_reply_applies_to_the_rest_of_it(folder):
    async with screenless(folder, **WORDY) as chat:
        await send_during_reply(chat, "one", "two")
        chat.session.submit(lambda: chat.session.tuner.set_from_command("max-tokens 3"))
        await chat.session.intents.join()
        chat.engine.client.may_write.set()
        await chat.settle()
        assert [len(node.ids) for node in chat.conversation.path()] == [0, 3, 0, 3]


async def test_attachments_are_counted_kept_apart_and_never_the_title(folder, model, tmp_path):
    for name in ("a.txt", "b c.txt"):
        (tmp_path / name).write_text("the cat")
    (tmp_path / "picture.txt").write_bytes(b"\x89PNG\0")
    async with screenless(folder, **WORDY) as chat:
        await chat.do(chat.session.drafter.attach_files, f"{tmp_path}/*.txt")
        assert "picture.txt" in chat.text
        chat.session.drafter.set_text("Sum up")
    async with screenless(folder, launch={"resume": True}, **WORDY) as chat:
        await chat.do(chat.session.sender.send)
        message = chat.leaf.parent
        assert message.text == "a.txt:\nthe cat\n\nb c.txt:\nthe cat\n\nSum up"
        assert message.attached[0].tokens == len(model.tokenizer.encode("a.txt:\nthe cat"))
        assert chat.conversation.label == "Sum up"
        await chat.do(chat.session.drafter.edit_message)
        assert (box(chat), len(chat.state.composition.draft.attachments)) == ("Sum up", 2)


async def test_a_chat_deleted_outside_stays_deleted(folder, cli):
    async with screenless(folder, **WORDY) as chat:
        await send(chat, "hi")
        await chat.session.storage.flush()
        assert cli("history", "delete", "last").status == 0
        chat.session.drafter.set_text("still typing")
        await chat.until(lambda: "deleted outside" in chat.text)
        assert (sent(chat), chat.state.composition.unsent) == ([], Draft("still typing"))
    assert [summary.messages for summary in Store(store_path()).summaries()] == [0]


async def test_the_unsure_key_goes_through_the_least_certain_words(folder):
    async with screenless(folder, seed=1, **WORDY | {"max_tokens": 40}) as chat:
        await send(chat, "hi")
        visited = []
        for _ in range(2):
            await chat.do(chat.session.navigator.move_to_unsure_word)
            visited.append(chat.state.step.logprob)
        in_words = [step.logprob for step in chat.leaf.steps if step.text.strip()]
        assert (chat.state.mode, visited[0]) == (Mode.STEPPING, min(in_words))
        assert visited[0] < visited[1]


async def test_a_reopened_chat_has_the_steps_to_mark_its_earlier_replies(folder):
    async with screenless(folder, **WORDY) as chat:
        await send(chat, "one")
        steps = chat.leaf.steps
        await send(chat, "two")
    async with screenless(folder, launch={"resume": True}) as chat:
        await chat.session.switcher.reading.join()
        assert chat.state.held_steps_of(chat.conversation.path()[1]) == steps


async def test_each_branch_of_a_text_keeps_its_own_rest(folder, tmp_path):
    (path := tmp_path / "three.txt").write_text("one\ntwo\nthree")
    async with screenless(folder, launch={"file": path, "raw": True}, **WORDY) as chat:
        session = chat.session
        session.drafter.move_caret((0, 3))
        await chat.do(session.sender.continue_reply)
        continued = f"one{chat.leaf.text}\ntwo\nthree"
        session.drafter.set_document(f"Z{continued}", (0, 1))
        await chat.do(session.navigator.flip, -1)
        await chat.do(session.switcher.save_file, chat.state.file)
        assert path.read_text() == continued
        await chat.do(session.navigator.flip, 1)
        assert chat.conversation.document == f"Z{continued}"


def test_no_edits_branches_and_saves_lose_any_of_a_text(folder, tmp_path):
    def texts_in(conversation):
        leaves = (node.lineage() for node in conversation.walk() if not node.children)
        branches = ("".join(node.text for node in path) + path[0].rest for path in leaves)
        return [conversation.document, *branches]

    class Document(RuleBasedStateMachine):
        """Each typed mark is a character of its own, which the model never writes."""

        def __init__(self):
            super().__init__()
            self.runner = asyncio.Runner()
            self.stack = AsyncExitStack()
            self.marks = iter(map(chr, range(0x4E00, 0x9000)))
            self.versions = []  # the marks that the text has had, in their order
            self.open()

        def open(self, name=None):
            opening = screenless(folder, launch={"raw": True}, **WORDY | {"max_tokens": 3})
            self.chat = self.runner.run(self.stack.enter_async_context(opening))
            self.session = self.chat.session
            if name:
                self.do(self.session.switcher.open_stored, name)

        def teardown(self):
            self.runner.run(self.stack.aclose())
            self.runner.close()

        def do(self, intent, *arguments):
            self.runner.run(self.chat.do(intent, *arguments))
            assert "bug" not in self.chat.text

        def marks_in(self, text):
            return "".join(character for character in text if character >= "\u4e00")

        @rule(place=st.floats(0, 1), after=st.sampled_from(["", "\n", " "]))
        def type(self, place, after):
            self.do(self.session.navigator.leave_step_mode)
            text = self.chat.conversation.document
            at = round(place * len(text))
            before = text[:at] + next(self.marks) + after
            self.do(self.session.drafter.set_document, before + text[at:], end_of(before))
            self.versions.append(self.marks_in(before + text[at:]))

        @rule(place=st.floats(0, 1), paused=st.booleans())
        def continue_from(self, place, paused):
            self.do(self.session.navigator.leave_step_mode)
            text = self.chat.conversation.document
            at = round(place * len(text))
            self.do(self.session.drafter.move_caret, end_of(text[:at]))
            self.do(lambda: self.session.sender.send(paused=paused))
            after = self.chat.conversation.document
            assert after.startswith(text[:at])
            assert after.endswith(text[at:])
            assert self.marks_in(after) == self.marks_in(text)

        @rule(offset=st.sampled_from([-1, 1]), among_forks=st.booleans())
        def flip(self, offset, among_forks):
            navigator = self.session.navigator
            self.do(navigator.move_to_fork if among_forks else navigator.flip, offset)

        @rule()
        def regenerate(self):
            self.do(self.session.regenerate)

        @rule(action=st.sampled_from(["undo", "advance", "pick"]))
        def step(self, action):
            self.do(self.session.navigator.enter_step_mode)
            if self.chat.state.stepping:
                stepper = self.session.stepper
                self.do(
                    lambda: stepper.pick(" a") if action == "pick" else getattr(stepper, action)()
                )

        @rule()
        def save(self):
            self.do(self.session.switcher.save_file, TextFile(path := tmp_path / "saved.txt"))
            assert path.read_text() == self.chat.conversation.document

        @rule()
        def restart(self):
            conversation = self.chat.conversation
            self.runner.run(self.stack.aclose())
            self.open(conversation.id if conversation.document else None)
            assert texts_in(self.chat.conversation) == texts_in(conversation)

        @invariant()
        def nothing_is_lost_doubled_or_made_up(self):
            kept = {self.marks_in(text) for text in texts_in(self.chat.conversation)}
            assert kept <= {"", *self.versions}
            for version in self.versions:
                assert any(set(version) <= set(text) for text in kept)

    run_state_machine_as_test(Document, settings=settings(max_examples=40, stateful_step_count=25))
