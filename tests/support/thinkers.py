"""Tiny checkpoints that mark their thoughts as each family does."""

import json
import shutil
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer

from tests.support import tiny

ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"
THOUGHT = "Two and two."
ANSWER = "It is four."


class Thinker(NamedTuple):
    template: str
    reply: str  # as the model writes THOUGHT and ANSWER
    earlier: dict  # that reply, as the template wants it back
    controls: str = ""
    end: str = "<|im_end|>"
    text: str = f"<think>{THOUGHT}</think>{ANSWER}"
    on: dict = {"enable_thinking": True}  # noqa: RUF012
    off: dict = {"enable_thinking": False}  # noqa: RUF012


def _turns(body, before="", prompt=""):
    return (
        before
        + "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        + body
        + "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
        + prompt
        + "{% endif %}"
    )


def _granite(instruction, reply):
    template = _turns("{{ m.content }}", "{% if thinking %}" + instruction + "{% endif %}")
    return Thinker(template, reply, {"content": reply}, on={"thinking": True}, off={})


THINKERS = {
    "gpt-oss": Thinker(
        "<|start|>system<|message|>Effort: {{ reasoning_effort | default('medium') }}<|end|>"
        "{% for m in messages %}<|start|>{{ m.role }}"
        "{% if '<|channel|>' in m.content %}{{ raise_exception('no channels here') }}{% endif %}"
        "{% if m.role == 'user' %}<|message|>{% else %}"
        "{% if m.thinking and loop.last and not add_generation_prompt %}"
        + (ANALYSIS + "{{ m.thinking }}" + NEXT + "{% endif %}" + FINAL)
        + "{% endif %}{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant{% endif %}",
        ANALYSIS + THOUGHT + NEXT + FINAL + ANSWER,
        {"thinking": THOUGHT, "content": ANSWER},
        "<|start|> <|channel|> <|message|> <|constrain|> <|end|> <|return|> <|call|>",
        "<|return|>",
        on={"reasoning_effort": "medium"},
        off={"reasoning_effort": "low"},
    ),
    "gemma4": Thinker(
        _turns(
            "{{ m.content | trim }}",
            prompt="{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}",
        ).replace("<|im_end|>", "<turn|>"),
        f"<|channel>thought\n{THOUGHT}<channel|>{ANSWER}",
        {"reasoning": THOUGHT, "content": ANSWER},
        "<|channel> <channel|> <turn|>",
        "<turn|>",
    ),
    "ministral": Thinker(
        _turns(
            "{% if m.content is string %}{{ m.content }}{% else %}"
            "[THINK]{{ m.content[0].thinking }}[/THINK]{{ m.content[1].text }}{% endif %}"
        ),
        f"[THINK]{THOUGHT}[/THINK]{ANSWER}",
        {"content": [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": ANSWER}]},
        "[THINK] [/THINK]",
    ),
    "granite-3.2": _granite(
        "Begin with 'Here is my thought process:'.",
        f"Here is my thought process:{THOUGHT}Here is my response:{ANSWER}",
    ),
    "granite-3.3": _granite(
        "Use <think></think> and <response></response>.",
        f"<think>{THOUGHT}</think> <response>{ANSWER}</response>",
    ),
    "qwen3.5": Thinker(
        _turns(
            "{{ m.content.split('</think>')[-1] | trim }}",
            prompt="<think>\n{% if enable_thinking is false %}{{ '\n</think>\n\n' }}{% endif %}",
        ),
        f"{THOUGHT}\n</think>\n\n{ANSWER}",
        {"reasoning_content": THOUGHT, "content": ANSWER},
        text=f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}",
    ),
    "olmo3": Thinker(
        _turns("{{ m.content }}", prompt="<think>"),
        f"{THOUGHT}</think>{ANSWER}",
        {"content": f"<think>{THOUGHT}</think>{ANSWER}"},
    ),
}


def write(plain, folder, thinker):
    """`plain` is a folder from `tiny.write`. The control tokens take the place of spare ones."""
    shutil.copytree(plain, folder)
    saved = json.loads((folder / "tokenizer.json").read_text())
    controls = thinker.controls.split()
    del saved["added_tokens"][len(saved["added_tokens"]) - len(controls) :]
    tokenizer = Tokenizer.from_str(json.dumps(saved))
    tokenizer.add_special_tokens([AddedToken(c, normalized=False) for c in controls])
    assert tokenizer.get_vocab_size() == tiny.VOCABULARY
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(thinker.template)
    return folder
