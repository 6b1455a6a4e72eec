"""llama.cpp's answers about a GGUF file, and ours in the same form."""

import json
import re
import subprocess

import gguf
import numpy as np

from glasschat.engine import load
from tests.support import tiny

# 136 tokens of the tiny vocabulary. llama-results aborts unless their number is a multiple of 4.
TEXT = "the quick brown dog ran over their blue table; Was it 1,024 or (maybe) 65,536 things? " * 3
TEXT += "123"


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done


def logprobs(llama_tool, file, text=TEXT, *options, context=256):
    """The ids of the text, and what llama.cpp predicts after each, in float32 throughout."""
    results = file.with_suffix(".results")
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", str(context)]
    light = ["-t", "1", "-fit", "off", "-dev", "none"]
    tool = llama_tool("llama-results")
    run(tool, "-m", file, "-o", results, "-p", text, *exact, *light, *options)
    tensors = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(results).tensors}
    ids = tensors["tokens"].ravel().tolist()
    return ids, tiny.log_softmax(tensors["logits"].reshape(len(ids), -1))


def our_logprobs(file, ids):
    return tiny.log_softmax(tiny.all_logits(load(file, backend="torch"), ids))


def tokenize(llama_tool, file, text, *options):
    """The ids of the text, and the ids at which llama.cpp would end a reply."""
    tool = llama_tool("llama-tokenize")
    done = run(tool, "-m", file, "--ids", "--no-escape", "--stdin", *options, stdin=text.encode())
    ends = re.findall(rb"EOG token += (\d+)", done.stderr)
    return json.loads(done.stdout), set(map(int, ends))
