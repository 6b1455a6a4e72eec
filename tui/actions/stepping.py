"""The actions of step mode."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from glasschat.engine.steps import Candidate
from glasschat.tui.actions import chatting
from glasschat.tui.actions.registry import action, add
from glasschat.tui.drawing.candidates import all_candidates
from glasschat.tui.drawing.tokens import COLOURINGS
from glasschat.tui.screens.dialogs import Ask
from glasschat.tui.screens.vocabulary import VocabularyScreen
from glasschat.tui.session.stepper import END
from glasschat.weights.common.errors import UsageError

if TYPE_CHECKING:
    from glasschat.tui.screens.chat.screen import ChatScreen

key, simple = partial(action, stepping=True), partial(add, stepping=True)
TEMPERATURE_STEP = 0.1


@action("ctrl+t")
def step_mode(screen: ChatScreen) -> None:
    """Pause and enter step mode. With a message typed, send it paused."""
    if screen.stepper.active:
        screen.leave_step_mode()
    elif not screen.chat.writing and screen.sender.has_something:
        screen.sender.send(paused=True)
    elif screen.chat.conversation.leaf.parent:
        screen.enter_step_mode()
        screen.stepper.pause()
    else:
        raise UsageError(
            "Type a message first. ctrl+t then sends it, paused before the first token."
        )


simple("step", "space", "Advance one token, or pause", lambda screen: screen.stepper.advance())
simple(
    "undo",
    "backspace",
    "Undo the last token, or all from the cursor on",
    lambda screen: screen.stepper.undo(),
)
simple("resume", "r", "Resume the reply at full speed", chatting.continue_reply)
simple("play", "s", "Play in slow motion", lambda screen: screen.stepper.play())


def _change_rate(offset: int, screen: ChatScreen) -> None:
    screen.stepper.change_rate(offset)
    screen.say(f"Slow motion plays {screen.stepper.rate:g} tokens a second.")


simple("slower", "less_than_sign", "Play slower", partial(_change_rate, -1))
simple("faster", "greater_than_sign", "Play faster", partial(_change_rate, 1))
simple(
    "until_unsure",
    "u",
    "Run until the model is unsure",
    lambda screen: screen.stepper.run_until_unsure(),
)


@key("U")
async def set_unsure(screen: ChatScreen) -> None:
    """Set the top probability under which the model counts as unsure."""
    question = Ask("Stop when the top probability is under", f"{screen.stepper.unsure_below:g}")
    if answer := await screen.app.push_screen_wait(question):
        try:
            threshold = float(answer.strip("% ")) / (100 if "%" in answer else 1)
        except ValueError:
            threshold = 0
        if not 0 < threshold <= 1:
            raise UsageError("The threshold must be above 0 and at most 1, such as 0.5 or 50%.")
        screen.stepper.unsure_below = threshold


simple("back", "left", "Move to the token before", lambda screen: screen.stepper.move(-1))
simple("forward", "right", "Move to the token after", lambda screen: screen.stepper.move(1))
simple(
    "first_token",
    "home",
    "Move to the message's first token",
    lambda screen: screen.stepper.move(-END),
)
simple("last_token", "end", "Move to the message's end", lambda screen: screen.stepper.move(END))
simple(
    "earlier_message",
    "comma",
    "Move to the message before, and score it",
    lambda screen: screen.stepper.move_to_message(-1),
)
simple(
    "later_message",
    "full_stop",
    "Move to the message after",
    lambda screen: screen.stepper.move_to_message(1),
)
simple(
    "next_surprise",
    "n",
    "Jump to the next surprising token",
    lambda screen: screen.stepper.move_to_surprise(1),
)
simple(
    "last_surprise",
    "N",
    "Jump to the surprising token before",
    lambda screen: screen.stepper.move_to_surprise(-1),
)


@key("up")
def candidate_above(screen: ChatScreen) -> None:
    """Highlight the candidate above."""
    screen.panel.move_selection(-1)


@key("down")
def candidate_below(screen: ChatScreen) -> None:
    """Highlight the candidate below; past the last, open the whole vocabulary."""
    if not screen.panel.move_selection(1):
        screen.action_do("vocabulary")


@key("enter")
def pick(screen: ChatScreen) -> None:
    """Pick the highlighted candidate. At an earlier token, this starts a branch."""
    screen.stepper.pick(lambda: screen.panel.selected)


def pick_by_rank(screen: ChatScreen, rank: int) -> None:
    def ranked() -> Candidate | None:
        step = screen.stepper.step
        return next((c for c in all_candidates(step) if c.rank == rank), None) if step else None

    screen.stepper.pick(ranked)


@key("slash")
async def vocabulary(screen: ChatScreen) -> None:
    """Scroll or search the whole vocabulary."""
    place = screen.stepper.place()
    if candidate := await screen.app.push_screen_wait(VocabularyScreen(screen.chat.link, place)):
        screen.stepper.pick(lambda: candidate)


@key("t")
async def type_text(screen: ChatScreen) -> None:
    """Type your own continuation."""
    screen.stepper.reply()
    question = Ask(
        "Continue with", placeholder="Begin with a space for a new word; \\n is a new line"
    )
    if text := await screen.app.push_screen_wait(question):
        screen.stepper.pick(lambda: text.replace("\\n", "\n"))


simple(
    "look_ahead",
    "l",
    "Preview where each top candidate leads",
    lambda screen: screen.stepper.look_ahead(),
)
simple(
    "previous_sibling",
    "left_square_bracket",
    "Show the previous branch",
    lambda screen: screen.stepper.flip(-1),
)
simple(
    "next_sibling",
    "right_square_bracket",
    "Show the next branch",
    lambda screen: screen.stepper.flip(1),
)
simple("edit_here", "e", "Edit the message at the cursor", chatting.edit)


@key("v")
def colouring(screen: ChatScreen) -> None:
    """Colour tokens by probability, entropy or rank."""
    screen.transcript.colouring = (screen.transcript.colouring + 1) % len(COLOURINGS)


def _change_temperature(change: float, screen: ChatScreen) -> None:
    temperature = min(100.0, max(0.0, round(screen.chat.sampling.temperature + change, 2)))
    screen.chat.changes["temperature"] = temperature
    screen.stepper.settings_changed()
    if not screen.stepper.at_next:
        screen.say(
            f"Temperature is {temperature:g} from now on. ctrl+s shows what it would do to this "
            "token."
        )


simple("cooler", "minus", "Lower the temperature", partial(_change_temperature, -TEMPERATURE_STEP))
simple(
    "warmer",
    "plus,equals_sign",
    "Raise the temperature",
    partial(_change_temperature, TEMPERATURE_STEP),
)
