"""Has two small models write the text from which common phrases are guessed.

No prompt here is one of those that replies are timed on.
"""

import gzip
import random
from itertools import batched
from pathlib import Path

from benchmarks.common import repository
from glasschat.engine import Message, load

OUTPUT = Path(__file__).parent.parent / "engine" / "guessing" / "phrases.txt.gz"
WRITERS = ("360M", "granite-350m")
REPLY_TOKENS = 220
AT_ONCE = 48

SUBJECTS = """
volcanoes, inflation, the Roman Empire, vaccines, black holes, democracy, photosynthesis, jazz,
machine learning, climate change, sleep, the internet, evolution, chess, the French Revolution, DNA,
electric cars, meditation, earthquakes, the stock market, Shakespeare, gravity, coffee, databases,
the immune system, ancient Egypt, solar power, football, encryption, the Moon, language, whales,
free trade, the printing press, anxiety, probability, rainforests, architecture, the Cold War, bees,
quantum physics, social media, nutrition, copyright, the brain, taxes, photography, Buddhism,
oceans, operating systems, farming, philosophy, batteries, Japan, cinema, statistics, remote work,
dinosaurs
"""
ABOUT_A_SUBJECT = (
    "Explain {} simply.",
    "What should everyone know about {}?",
    "Tell me about the history of {}.",
    "Why do people care about {}?",
    "List five facts about {}.",
    "What are the good and bad sides of {}?",
    "Write a paragraph of an essay on {}.",
    "What do people get wrong about {}?",
    "Sum up a news article on {}.",
)
GOALS = """
save money, learn the guitar, bake bread, run a marathon, plan a trip to Italy, ask for a raise,
train a puppy, study for an exam, fix a slow computer, start a small business, make new friends,
cook rice, write a thesis, eat better, move house, apologise to a friend, grow herbs, buy a used
car, give a talk, stop putting things off, set up a home network, organise a party, paint a room
"""
ABOUT_A_GOAL = (
    "How do I {}?",
    "I want to {}, but I don't know where to start. Can you help?",
    "Give me a step-by-step plan to {}.",
    "Write an email to a colleague about how to {}.",
)
CHARACTERS = """
a lost dog, an old sailor, a young wizard, two sisters, a detective, a dragon, a shy student, a
king, an astronaut, a village baker, a haunted house, a long journey, the first snow, a secret
garden
"""
ABOUT_A_CHARACTER = (
    "Write a story about {}.",
    "Write a poem about {}.",
    "Write a scene with dialogue about {}.",
    "Tell a bedtime story about {}.",
)
TASKS = """
sort a list, read a CSV file, check for a prime number, do a binary search, count words, parse JSON,
fetch a web page, reverse a linked list, compute a factorial, validate an email address, walk a
tree, multiply matrices, remove duplicates, manage a bank account, find the shortest path, format a
date
"""
ABOUT_A_TASK = (
    "Write a Python function to {}.",
    "Show a Python class that can {}, with an example.",
    "How can I {} in Python? Add tests.",
    "Write JavaScript to {}.",
    "Write a Java program to {}.",
    "How do I {} in C++?",
)
SUMS = (
    "What is {} times {}? Show your steps.",
    "A shop sells {} apples a day at ${} each. What does it earn in a week?",
    "Solve {}x + {} = 100.",
    "A train goes {} km in {} hours. How fast is it?",
)
IN_OTHER_LANGUAGES = (
    "Réponds en français : parle-moi de « {} ».",
    "Responde en español: ¿qué sabes de «{}»?",
    "Antworte auf Deutsch: Was weißt du über „{}“?",
)


def _items(listed: str) -> list[str]:
    return [" ".join(item.split()) for item in listed.split(",")]


def prompts() -> list[str]:
    chance = random.Random(0)
    kinds = (
        (SUBJECTS, ABOUT_A_SUBJECT),
        (GOALS, ABOUT_A_GOAL),
        (CHARACTERS, ABOUT_A_CHARACTER * 2),
        (TASKS, ABOUT_A_TASK + ABOUT_A_TASK[:3]),
    )
    asked = [form.format(i) for listed, forms in kinds for i in _items(listed) for form in forms]
    asked += [form.format(chance.randint(12, 90), chance.randint(2, 9)) for form in SUMS * 8]
    asked += [form.format(i) for i in _items(SUBJECTS)[::4] for form in IN_OTHER_LANGUAGES]
    chance.shuffle(asked)
    return asked


def main() -> None:
    models = [load(repository(name), precision="q8", draft="off") for name in WRITERS]
    replies = []
    for number, some in enumerate(batched(prompts(), AT_ONCE, strict=False)):
        chats = [[Message("user", prompt)] for prompt in some]
        model = models[number % len(models)]
        batch = model.generate_batch(chats, max_tokens=REPLY_TOKENS, top=0)
        print(sum(1 for _ in batch), "tokens", flush=True)
        replies += [reply.text for reply in batch.replies]
        OUTPUT.write_bytes(gzip.compress("\0".join(replies).encode(), mtime=0))


if __name__ == "__main__":
    main()
