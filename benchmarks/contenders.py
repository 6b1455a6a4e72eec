"""The engines that glasschat is timed against, each with the settings that may suit it best."""

import json
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.request import Request, urlopen

from benchmarks.common import THREADS, repository, run
from benchmarks.peer import PAIRS, Peer, serving

DRAFT = "135M"
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "seed", "max_tokens")
OPENVINO_FORMATS = {
    "q8": ("int8",),
    "q4": ("int4", "--sym", "--group-size", 64, "--ratio", 1),
    "exact": ("fp16",),
}


class Reply(NamedTuple):
    tokens: int
    seconds: float  # from the first token to the last
    guessed: int = 0  # how many of the tokens were guessed right


type Speeds = Callable[[int, int, int], tuple[float, float]]  # prompt, new, sequences
type Replier = Callable[[str, dict], Reply]


@dataclass(frozen=True, eq=False)
class Fork:
    """How one descendant of llama.cpp is asked for things."""

    name: str
    guessing_flags: dict[str, list[str]]  # the way of guessing → what may be tried for it
    batch_flags: tuple[str, ...] = ()


LLAMA_CPP = Fork(
    "llama.cpp",
    {
        "lookup": [
            "--spec-type ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 6"
        ],
        "draft": ["--spec-type draft-simple --spec-draft-n-max 3 --spec-draft-p-min 0.5"],
    },
    batch_flags=("-kvu",),
)
IK_LLAMA_CPP = Fork(
    "ik_llama.cpp",
    {
        "lookup": [
            "--spec-type suffix:n_max=4,suffix_min_match_len=3",
            "--spec-type ngram-simple:n_max=6,ngram_size_n=4",
        ],
        "draft": ["--spec-type draft:n_max=2,p_min=0.0", "--spec-type draft:n_max=5,p_min=0.6"],
    },
)


@dataclass(frozen=True)
class Ggml:
    """llama.cpp or ik_llama.cpp. Neither computes probabilities here."""

    fork: Fork
    programs: Path
    files: Peer
    flags: tuple[str, ...] = ()
    flash_attention: bool = True
    guessing: str = "none"
    sixteen_bits: str = "F16"

    @property
    def engine(self) -> str:
        return self.fork.name

    @property
    def all_flags(self) -> list[str]:
        return [*self.flags, "-fa", "on" if self.flash_attention else "off"]

    def __str__(self) -> str:
        label = f"{self.engine} `{' '.join(self.all_flags)}`"
        return f"{label} on BF16" if self.sixteen_bits == "BF16" else label

    def at_16_bits(self) -> list[Ggml]:
        return [self, replace(self, sixteen_bits="BF16")]

    def ways_to_guess(self) -> list[Ggml]:
        return [
            replace(self, flags=(*self.flags, *flags.split()), guessing=way)
            for way, choices in self.fork.guessing_flags.items()
            for flags in choices
        ]

    def _command(self, program: str, name: str, precision: str) -> list[object]:
        model = self.files.gguf(
            name, self.sixteen_bits if precision == "exact" else PAIRS[precision]
        )
        return [self.programs / program, "-m", model, "-t", THREADS, *self.all_flags]

    @contextmanager
    def timing(self, name: str, precision: str) -> Iterator[Speeds]:
        def speeds(prompt: int, new: int, sequences: int) -> tuple[float, float]:
            context = -(-sequences * (prompt + new) // 256) * 256
            sizes = "-c", context, "-npp", prompt, "-ntg", new, "-npl", sequences
            command = *self._command("llama-batched-bench", name, precision), *sizes
            output = run(*command, *self.fork.batch_flags, both=True)
            cells = re.findall(r"^\|\s*\d.*", output, re.MULTILINE)[-1].split("|")
            return float(cells[6]), float(cells[8])

        yield speeds

    @contextmanager
    def replying(self, name: str, precision: str) -> Iterator[Replier]:
        draft = ["-md", self.files.gguf(DRAFT, "Q8_0")] if self.guessing == "draft" else []

        def reply(prompt: str, sampling: dict) -> Reply:
            order = {"samplers": ["temperature", "top_k", "top_p", "min_p"]}
            body = {"messages": [{"role": "user", "content": prompt}], **sampling, **order}
            headers = {"Content-Type": "application/json"}
            request = Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers)
            with urlopen(request) as answer:
                timings = json.load(answer)["timings"]
            seconds = timings["predicted_ms"] / 1000
            return Reply(timings["predicted_n"] - 1, seconds, timings.get("draft_n_accepted", 0))

        command = self._command("llama-server", name, precision)
        with serving(*command, *draft, "--jinja") as (url, _):
            yield reply


@dataclass(frozen=True)
class OpenVino:
    """`python` is that of an environment with openvino-genai and optimum-intel."""

    python: Path
    files: Peer
    guessing: str = "none"
    engine = "OpenVINO GenAI"
    flash_attention = True  # it has no switch for that

    def __str__(self) -> str:
        return f"{self.engine}, guessing by {self.guessing}"

    def at_16_bits(self) -> list[OpenVino]:
        return [self]

    def ways_to_guess(self) -> list[OpenVino]:
        return [replace(self, guessing=way) for way in ("lookup", "draft")]

    def folder(self, name: str, precision: str) -> Path:
        form, *flags = OPENVINO_FORMATS[precision]
        folder = self.files.files / f"{name}-{form}"
        if not folder.exists():
            export = self.python.with_name("optimum-cli"), "export", "openvino"
            run(*export, "-m", repository(name), "--weight-format", form, *flags, folder)
        return folder

    @contextmanager
    def _worker(self, name: str, precision: str) -> Iterator[Callable[..., list]]:
        options = {"INFERENCE_NUM_THREADS": THREADS}
        if self.guessing == "draft":
            options["draft_model"] = str(self.folder(DRAFT, "q8"))
        if self.guessing == "lookup":
            options["prompt_lookup"] = True
        script = Path(__file__).with_name("openvino_worker.py")
        command = self.python, "-P", script, self.folder(name, precision), json.dumps(options)

        def ask(job: str, **arguments: object) -> list:
            print(json.dumps([job, arguments]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as process:
            yield ask

    @contextmanager
    def timing(self, name: str, precision: str) -> Iterator[Speeds]:
        with self._worker(name, precision) as ask:
            yield lambda prompt, new, count: ask("speeds", prompt=prompt, new=new, sequences=count)

    @contextmanager
    def replying(self, name: str, precision: str) -> Iterator[Replier]:
        guesses = {
            "none": {},
            "lookup": {"num_assistant_tokens": 4, "max_ngram_size": 3},
            "draft": {"num_assistant_tokens": 2},
        }[self.guessing]
        with self._worker(name, precision) as ask:
            yield lambda text, sampling: Reply(*ask("reply", prompt=text, **sampling, **guesses))


type Contender = Ggml | OpenVino


def contenders(files: Peer, ik: Path | None, openvino: Path | None) -> list[Contender]:
    found: list[Contender] = [Ggml(LLAMA_CPP, files.programs, files)]
    if ik:
        tuned = Ggml(IK_LLAMA_CPP, ik, files, ("-rtr", "-thp"))
        found += [tuned, replace(tuned, flash_attention=False)]
    if openvino:
        found.append(OpenVino(openvino, files))
    return found
