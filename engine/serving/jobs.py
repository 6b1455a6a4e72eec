"""What the scheduler is asked, and what it reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from glasschat.engine.chat.reply_parts import Parts
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Prompt, Reason, Step
from glasschat.engine.tools.definitions import ToolChoice


class Order(NamedTuple):
    """Choice i is sample i % samples of prompt i // samples. Sample n has the seed + n."""

    prompts: Sequence[Prompt | list[int]]
    sampling: Sampling  # with a seed
    samples: int = 1
    tool_choice: ToolChoice | None = None
    scores_prompt: bool = False
    writes: bool = True  # False where only the prompt is of interest
    recorded: bool = False  # whether the exchange will be stored

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.samples


class ReadPrompt(NamedTuple):
    tokens: int
    text: str = ""  # of a raw prompt
    spells_ids: bool = True  # whether that text would give the very same ids, if `recorded`
    begun: Sequence[Step] = ()  # of a reply that the prompt has begun. They have no odds


class Accepted(NamedTuple):
    """The first event, unless the order is refused."""

    prompts: Sequence[ReadPrompt]


class Started(NamedTuple):
    """A choice's prompt has been read."""

    choice: int
    cached_tokens: int
    scores: Sequence[Step]


class Written(NamedTuple):
    choice: int
    step: Step | None  # None where the order writes nothing
    parts: Parts
    reason: Reason | None  # set in a choice's last event


type Event = Accepted | Started | Written | Exception  # an exception ends the whole job


@dataclass(eq=False)
class Job:
    order: Order
    report: Callable[[Event], object]
    cancelled: bool = False  # any thread may set it
