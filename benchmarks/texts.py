"""Prompts and texts to measure on. None is the calibration text."""

import colorsys
import fractions
import inspect
import shlex
from pydoc_data.topics import topics

PROMPTS = {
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


def chat_text(model) -> str:
    """The prompts and their replies as plain text: llama-perplexity reads no control tokens."""
    turns = []
    for prompt in PROMPTS.values():
        reply = model.generate([{"role": "user", "content": prompt}], seed=0, max_tokens=400)
        turns.append(f"User: {prompt}\nAssistant: {''.join(step.text for step in reply)}\n")
    return "\n".join(turns)
