"""Short prompts whose answers a program can check. They were fixed before any model was run."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

type Check = Callable[[str], bool]


class Question(NamedTuple):
    turns: tuple[str, ...]  # the user's and the assistant's, in turn
    check: Check


def has(wanted: str, but_not: str = "(?!)") -> Check:
    """Both are patterns for whole words, in either case."""

    def found(pattern: str, reply: str) -> bool:
        return bool(re.search(rf"(?<!\w)(?:{pattern})(?!\w)", reply, re.IGNORECASE))

    return lambda reply: found(wanted, reply) and not found(but_not, reply)


def only(pattern: str) -> Check:
    """The whole reply, apart from quotes, emphasis and a full stop."""
    return lambda reply: bool(re.fullmatch(pattern, reply.strip(" \n\"'`*."), re.DOTALL))


def is_json(wanted: object) -> Check:
    def check(reply: str) -> bool:
        try:
            return bool(json.loads(reply.strip().strip("`").removeprefix("json")) == wanted)
        except ValueError:
            return False

    return check


def ask(*turns: str, check: Check) -> Question:
    return Question(turns, check)


def briefly(question: str, wanted: str, but_not: str = "(?!)") -> Question:
    return ask(f"{question} Answer briefly.", check=has(wanted, but_not))


QUESTIONS = {
    "facts": (
        briefly("What is the capital of Australia?", "Canberra"),
        briefly("Which element has the symbol Fe?", "iron"),
        briefly("Who wrote the novel Frankenstein?", "Shelley"),
        briefly("In which year did the Berlin Wall fall?", "1989"),
        briefly("Which organ makes insulin?", "pancreas"),
        briefly("What is the German word for dog?", "Hund"),
    ),
    "arithmetic": (
        briefly("What is 47 + 38?", "85"),
        briefly("What is 13 times 12?", "156"),
        briefly("What is 15% of 200?", "30"),
        briefly("I have 23 eggs and use 9. How many are left?", "14|fourteen"),
        briefly("Pens cost 3 euros each. I buy 4 and pay with 20. What is my change?", "8|eight"),
        briefly("How many minutes are in two and a half hours?", "150"),
    ),
    "instructions": (
        ask("Reply with the word banana and nothing else.", check=only("[Bb]anana")),
        ask("Write 'good morning' in capital letters only.", check=only("GOOD MORNING")),
        ask("Is a whale a fish? Reply with one word: yes or no.", check=only("(?i)no")),
        ask(
            "Is this review positive or negative? Reply with one word.\n\nThe soup was cold and "
            "the waiter ignored us.",
            check=only("(?i)negative"),
        ),
        ask("Put this in the past tense: She eats an apple.", check=has("she ate an apple")),
        ask(
            "Describe the sea in one short sentence, without the word 'water'.",
            check=has("sea|ocean|waves?|blue|vast", but_not="waters?"),
        ),
    ),
    "format": (
        ask(
            'Give only a JSON object with the keys "name" and "age" for Ines, who is 31.',
            check=is_json({"name": "Ines", "age": 31}),
        ),
        ask("Give only a JSON array of the numbers 1 to 4.", check=is_json([1, 2, 3, 4])),
        ask(
            "Name three fruits on one line, separated by commas. Write nothing else.",
            check=only(r"\w+, ?\w+, ?(and )?\w+"),
        ),
        ask(
            "Name two colours as a numbered list. Write nothing else.",
            check=only(r"1[.)] \w+\s+2[.)] \w+"),
        ),
        ask("Write 9 March 2021 in the form YYYY-MM-DD.", check=has("2021-03-09")),
        briefly("Sort from smallest to largest: 19, 4, 72, 8.", r"4\W+8\W+19\W+(and )?72"),
    ),
    "extraction": (
        briefly(
            "Tom left at 9:15, Uma at 8:40 and Vic at 10:05. When did Uma leave?",
            "8:40",
            but_not="9:15|10:05",
        ),
        briefly(
            "'Order 5521 was cancelled. Order 7730 has shipped.' Which order has shipped?",
            "7730",
            but_not="5521",
        ),
        briefly(
            "'Lena grew up in Graz, studied in Lyon and now lives in Porto.' Where did she study?",
            "Lyon",
            but_not="Graz|Porto",
        ),
        briefly(
            "fruit,price\npear,4\nplum,9\nfig,6\n\nWhich fruit costs most?",
            "plums?",
            but_not="pears?|figs?",
        ),
        briefly(
            "Ada is taller than Ben. Ben is taller than Cy. Who is shortest?", "Cy", but_not="Ada"
        ),
        briefly(
            "Which is not an animal: horse, carrot, eagle?", "carrots?", but_not="horses?|eagles?"
        ),
    ),
    "code": (
        briefly("In Python, what is len('glass' + 'chat')?", "9"),
        briefly("In Python, what is [10, 20, 30][-1]?", "30", but_not=r"(?<!\[)10|20(?!, 30)"),
        ask(
            "Write a Python function is_even(n). Give only the code.",
            check=has(r"def is_even\(n[\s\S]*n ?% ?2 ?== ?0"),
        ),
        ask(
            "Write SQL that counts the rows of the table users. Give only the query.",
            check=has(r"select\s+count\((\*|1)\)(\s+as \w+)?\s+from\s+users"),
        ),
        briefly("Which git command makes a local copy of a remote repository?", "clone"),
    ),
    "follow-ups": (
        ask(
            "My cat is called Pixel and my dog Bruno.",
            "Those are good names.",
            "What is my dog called?",
            check=has("Bruno", but_not="Pixel"),
        ),
        ask("What is the capital of Spain?", "Madrid.", "And of Poland?", check=has("Warsaw")),
        ask("What is 6 times 7?", "42.", "Add 10 to that.", check=has("52")),
        ask(
            "The meeting is on Monday.",
            "Noted.",
            "It has moved to Thursday.",
            "Noted.",
            "On which day is the meeting?",
            check=has("Thursday", but_not="Monday"),
        ),
        ask(
            "Translate each word that I send into French. First: cat",
            "chat",
            "house",
            check=has("maison"),
        ),
    ),
}
