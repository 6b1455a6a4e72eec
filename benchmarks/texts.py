"""Prompts and texts to measure on. None is the calibration text, or among the built-in phrases."""

import colorsys
import fractions
import inspect
import sched
import shlex
import zipapp
from pydoc_data.topics import topics

# For choosing settings, ours and the peers'.
TUNING_PROMPTS = {
    "question": "Why do leaves change colour in autumn?",
    "advice": "I have a job interview on Monday and I am nervous. How should I prepare?",
    "code": "Write a Python class for a stack with push, pop and peek, with docstrings.",
    "code change": (
        "Rename the variable maxc to largest in this function:\n\n"
        f"{inspect.getsource(colorsys.rgb_to_hsv)}"
    ),
    "summary": f"Summarise this in a few sentences:\n\n{topics['exceptions'][:1900]}",
    "rewrite": (
        "Fix the spelling and grammar, and change nothing else:\n\nLast weekend me and my sister "
        "drove up to the coast to visit are grandmother, who has lived their for thirty years. The "
        "wether was terrible on the way up, but by saturday morning the sky had cleared and we "
        "walked along the cliffs for allmost three hours. She showed us were the old lighthouse "
        "used to stand, and told us storys about the ships that was wrecked on the rocks below."
    ),
}
PROSE = topics["customization"] + topics["specialnames"]
CODE = inspect.getsource(fractions) + inspect.getsource(shlex)

# These have had no part in any choice.
PROMPTS = {
    "question": "How does a refrigerator keep food cold?",
    "history": "Who were the Vikings, and where did they travel?",
    "advice": "My neighbour plays loud music late at night. What can I do about it?",
    "story": "Write a short story about a clockmaker who finds a letter inside a watch.",
    "poem": "Write a poem about a city in the rain.",
    "code": "Write a Python function that converts Roman numerals to integers.",
    "SQL": "Write SQL to create tables for a library, and a query for the overdue books.",
    "code change": f"Add type hints to this code:\n\n{inspect.getsource(zipapp.get_interpreter)}",
    "summary": f"Summarise this in a few sentences:\n\n{topics['truth'][:900]}",
    "rewrite": (
        "Rewrite this more politely:\n\nYour parcel came nine days late and the box was crushed. "
        "Two of the six glasses are broken. I rang your office three times and nobody picked up. "
        "Send replacements this week or give me my money back."
    ),
    "arithmetic": "A tank holds 240 litres and leaks 15 litres an hour. When is it a quarter full?",
    "Italian": "Quali sono le cose più belle da vedere a Lisbona? Rispondi in italiano.",
}
UNSEEN_PROSE = topics["import"]
UNSEEN_CODE = inspect.getsource(sched.scheduler) + inspect.getsource(sched)


def chat_text(model) -> str:
    """The prompts and their replies as plain text: llama-perplexity reads no control tokens."""
    turns = []
    for prompt in reversed(PROMPTS.values()):
        reply = model.generate([{"role": "user", "content": prompt}], seed=2, max_tokens=100)
        turns.append(f"User: {prompt}\nAssistant: {''.join(step.text for step in reply)}\n")
    return "\n".join(turns)
