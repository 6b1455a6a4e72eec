"""Downloading, against a small hub of our own on localhost."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import batched
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
from gguf import GGMLQuantizationType

from benchmarks.gguf_writer import convert, write_file, write_gguf
from glasschat.engine.footprint import footprint
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.sources.names import HubModel, parse_hub_id
from glasschat.weights.sources.selection import Need, matching_ggufs, select_files
from tests.support import tiny
from tests.support.waiting import HANG_SECONDS

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        listing = re.match(r"/api/models/me/([\w-]+)/revision/", self.path)
        file = re.match(rf"/me/([\w-]+)/resolve/(?:main|v2|{COMMIT})/(.+)", self.path)
        name = (listing or file or [0, ""])[1]
        if name not in hub.repos:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        root = hub.repos[name]
        commit = COMMIT if COMMIT in self.path else hub.commit
        if listing:
            files = [{"rfilename": str(file.relative_to(root))} for file in root.rglob("*.*")]
            found = {"id": name, "sha": commit, "siblings": files}
            return self.answer(200, json.dumps(found).encode(), {})
        if name == "gated" and self.headers["Authorization"] != "Bearer hf_secret":
            return self.answer(401, b"", {"X-Error-Code": "GatedRepo"})
        data = (root / file[2]).read_bytes()
        return self.answer(
            200, data, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        )

    def answer(self, status, data, headers):
        cut = self.server.cut and self.command == "GET" and self.path.endswith(".safetensors")
        self.send_response(500 if cut and self.headers["Range"] else status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # a client may want only the start
                self.wfile.write(data[:1000] if cut else data)

    do_HEAD = do_GET  # noqa: N815


@pytest.fixture
def hub(own_folder, tmp_path):
    (own_folder / "model.onnx").write_text("not needed")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repos, server.requests, server.cut = {"tiny": own_folder, "gated": own_folder}, [], False
    server.commit = COMMIT
    server.cache = tmp_path / "hf/hub"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    address = {
        "HF_HOME": str(tmp_path / "hf"),
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
    }
    clean = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}

    def run(*arguments, program="glasschat", **variables):
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        return subprocess.run(
            command,
            env=clean | address | variables,
            input="",
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )

    server.run = run
    server.python = lambda *arguments: run("-c", *arguments, program="python")
    server.download = lambda model, **variables: run("models", "download", model, **variables)
    server.generate = lambda model, **variables: run(
        "generate", "-m", model, "--max-tokens", "1", "hi", **variables
    )
    yield server
    server.shutdown()


def test_only_what_is_needed_is_fetched_and_only_once(hub):
    assert hub.run("tokenize", "-m", "me/tiny", "hi").returncode == 0
    assert not any("safetensors" in path for path in hub.requests)
    first = hub.generate("https://huggingface.co/me/tiny/tree/main")
    assert (first.returncode, "Downloading model.safetensors" in first.stderr) == (0, True)
    assert not any("onnx" in path for path in hub.requests)
    hub.requests.clear()
    assert (hub.generate("me/tiny").returncode, hub.requests) == (0, [])
    assert hub.generate("me/tiny@v2").returncode == 0
    assert any("/v2/" in path for path in hub.requests)


def test_shards_and_gguf_files_are_found(hub, tmp_path, folder):
    hub.repos["shards"] = tiny.write(tmp_path / "shards", shard="200KB")
    (ggufs := tmp_path / "ggufs").mkdir()
    hub.repos["ggufs"] = write_gguf(folder, ggufs / "tiny-F16.gguf").parent
    assert hub.generate("me/shards").returncode == hub.generate("me/ggufs:f16").returncode == 0
    hub.requests.clear()
    assert (hub.download("me/ggufs").returncode, hub.requests) == (0, [])
    assert {"me/shards", "tiny-F16"} <= {
        json.loads(line)["name"] for line in hub.run("models", "--json").stdout.splitlines()
    }


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, own_folder):
    tiny.edit_json(own_folder / "config.json", model_type="bart")
    assert "model_type 'bart'" in hub.generate("me/tiny").stderr
    assert not any("safetensors" in path for path in hub.requests)


def test_each_failure_gets_one_message(hub):
    failures = {
        "was not found": hub.generate("me/unknown"),
        "hf auth login": hub.generate("me/gated"),
    }
    assert hub.generate("me/gated", HF_TOKEN="hf_secret").returncode == 0
    hub.shutdown()
    hub.server_close()
    failures["Check the network"] = hub.generate("me/tiny")
    for message, result in failures.items():
        assert (result.returncode, result.stdout) == (1, "")
        assert message in result.stderr.splitlines()[-1]
        assert "Traceback" not in result.stderr


def test_a_download_cut_short_is_never_taken_for_whole(hub):
    hub.cut = True
    result = hub.generate("me/tiny")
    assert (result.returncode, "Cannot download me/tiny" in result.stderr) == (1, True)
    hub.cut = False
    assert hub.generate("me/tiny").returncode == 0


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" a/b-1.7B ", ("a/b-1.7B", None, None)),
        ("hf.co/a/b:Q4_K_M", ("a/b", None, "Q4_K_M")),
        ("https://huggingface.co/a/b/?library=transformers", ("a/b", None, None)),
        ("https://huggingface.co/a/b/resolve/v1/x/m.gguf?download=true", ("a/b", "v1", "x/m.gguf")),
        ("a/b@refs/pr/3", ("a/b", "refs/pr/3", None)),
        ("hf.co/a/b/tree/refs%2Fpr%2F3/runs/ckpt-5/", ("a/b", "refs/pr/3", None, "runs/ckpt-5")),
        ("hf.co/a/b/blob/main/ckpt-5/config.json", ("a/b", "main", None, "ckpt-5")),
    ],
)
def test_ways_of_naming_a_model(typed, meant):
    assert parse_hub_id(typed) == HubModel(*meant)


@pytest.mark.parametrize(
    ("names", "wanted", "meant"),
    [
        ("m-BF16.gguf mmproj-F16.gguf model.f16.gguf", "F16", ["model.f16.gguf"]),
        ("m-Q8_0.gguf mtp-m-Q8_0.gguf dflash-m-Q8_0.gguf", "Q8_0", ["m-Q8_0.gguf"]),
        ("m_q4_0-it.gguf m-it-mmproj.gguf", "Q4_0", ["m_q4_0-it.gguf"]),
        ("m-Q4_K_M.gguf", "Q4_K", []),
        ("m-UD-Q4_K.gguf m-Q4_K.gguf", "q4_k", ["m-Q4_K.gguf"]),
        ("m-7B-Q8.gguf m-13B-Q8.gguf", "Q8", ["m-13B-Q8.gguf", "m-7B-Q8.gguf"]),
        ("q/m-Q8-00002-of-00002.gguf", "Q8", ["q/m-Q8-00001-of-00002.gguf"]),
    ],
)
def test_a_quantisation_is_matched_whole(names, wanted, meant):
    assert matching_ggufs(names.split(), wanted) == meant


@pytest.mark.parametrize(
    ("others", "weights"),
    [
        (
            "original/config.json original/model.safetensors metal/model.bin",
            "model.safetensors.index.json",
        ),
        ("consolidated.safetensors params.json tekken.json", "model.safetensors"),
        ("model.safetensors-00001-of-00001.safetensors", "model.safetensors.index.json"),
    ],
)
def test_other_copies_of_the_weights_are_left_alone(others, weights):
    wanted = ["config.json", "tokenizer.json", weights]
    assert select_files([*others.split(), *wanted], HubModel("a/b"), Need.MODEL) == wanted


def test_a_model_too_large_for_memory_is_fetched_only_on_request(hub, own_folder):
    tiny.edit_json(own_folder / "config.json", intermediate_size=2**24, num_hidden_layers=500)
    refused = hub.generate("me/tiny")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert re.search(
        r"tiny needs \d+\.\d GB even at q4 .* is free", refused.stderr.splitlines()[-1]
    )
    assert not any("safetensors" in path for path in hub.requests)
    hub.download("me/tiny")
    assert any("safetensors" in path for path in hub.requests)


OPENING = """
import sys
from glasschat.engine import GlasschatError, footprint, load
footprint.free_memory = lambda: int(sys.argv[2])
try:
    load(sys.argv[1], backend="torch", context=int(sys.argv[3]))
except GlasschatError as error:
    print(error)
"""


@pytest.mark.parametrize("form", ["hybrid", "Q4_0", "split"])
def test_the_refusal_comes_where_the_whole_model_would_not_fit(hub, folder, tmp_path, form):
    place = hub.repos["model"] = tmp_path / "repository"
    if form == "hybrid":
        tiny.write(place, "qwen3.5-moe", torch.bfloat16)
    else:
        place.mkdir()
        wide = tiny.write(tmp_path / "wide", hidden_size=96, intermediate_size=64)
        fields, tensors = convert(wide)
        if form == "split":
            write_parts(place, fields, tensors)
        else:
            write_file(place / "m.gguf", fields, tensors, GGMLQuantizationType.Q4_0)
    checkpoint = open_checkpoint(place)
    least = min(footprint(checkpoint, precision, 64) for precision in ("exact", "q8", "q4"))

    def weights_fetched():
        return any(file.suffix in (".gguf", ".safetensors") for file in hub.cache.rglob("*"))

    assert "were not downloaded" in hub.python(OPENING, "me/model", least - 1, 64).stdout
    assert not weights_fetched()
    assert "It would fit with" in hub.python(OPENING, "me/model", least, 64).stdout
    assert weights_fetched()


def write_parts(folder, fields, tensors):
    for number, names in enumerate(batched(tensors, len(tensors) // 2 + 1, strict=False)):
        part = fields | {"split.no": number, "split.count": 2}
        own = {name: np.array(tensors[name], ndmin=4) for name in names}  # as llama-quantize pads
        write_file(folder / f"m-0000{number + 1}-of-00002.gguf", part, own)


def test_an_unknown_gguf_architecture_is_refused_from_its_header(hub, tmp_path):
    (ggufs := tmp_path / "ggufs").mkdir()
    hub.repos["ggufs"] = write_file(ggufs / "m.gguf", {"general.architecture": "rwkv7"}, {}).parent
    assert "'rwkv7', which is not supported" in hub.generate("me/ggufs").stderr
    assert not list(hub.cache.rglob("*.gguf"))


def fill_cache(hub, source, commit=COMMIT, without=()):
    """As another tool would, which moves the branch and fetches only what it needs."""
    root = hub.cache / "models--me--tiny"
    snapshot = tiny.copy(source, root / "snapshots" / commit)
    for name in without:
        (snapshot / name).unlink()
    (root / "refs").mkdir(exist_ok=True)
    (root / "refs/main").write_text(commit)
    return snapshot


@pytest.mark.parametrize("branch_at", [COMMIT, "b" * 40])
def test_a_cache_filled_in_part_gets_the_rest(hub, own_folder, branch_at):
    tiny.edit_json(own_folder / "tokenizer_config.json", chat_template=None)
    (own_folder / "chat_template.jinja").write_text(tiny.TEMPLATE)
    snapshot = fill_cache(hub, own_folder, without=["chat_template.jinja"])
    hub.commit = branch_at
    offline = hub.generate("me/tiny", HF_HUB_OFFLINE="1")
    assert (offline.returncode, "has no chat_template.jinja" in offline.stderr) == (0, True)
    assert hub.download("me/tiny").returncode == 0
    assert (snapshot / "chat_template.jinja").read_text() == tiny.TEMPLATE
    assert not any("safetensors" in path for path in hub.requests)
    hub.requests.clear()
    assert (hub.download("me/tiny").returncode, hub.requests) == (0, [])


def test_a_complete_snapshot_serves_while_a_newer_one_cannot_be_finished(hub, own_folder):
    fill_cache(hub, own_folder)
    assert (hub.download("me/tiny").returncode, hub.requests) == (0, [])
    hub.commit = "b" * 40
    newer = fill_cache(hub, own_folder, hub.commit, without=["model.safetensors"])
    offline = hub.generate("me/tiny", HF_HUB_OFFLINE="1")
    assert (offline.returncode, "earlier download" in offline.stderr) == (0, True)
    assert hub.download("me/tiny@v2", HF_HUB_OFFLINE="1").returncode == 1
    assert ("me/tiny" in hub.run("models").stdout, hub.requests) == (True, [])
    assert hub.download("me/tiny").returncode == 0
    assert (newer / "model.safetensors").exists()


def test_a_complete_snapshot_outranks_a_newer_one_that_lacks_its_template(hub, own_folder):
    whole = fill_cache(hub, own_folder)
    hub.commit = "b" * 40
    fill_cache(hub, own_folder, hub.commit, without=["tokenizer_config.json"])
    offline = hub.generate("me/tiny", HF_HUB_OFFLINE="1")
    assert (offline.returncode, f"earlier download: {whole}" in offline.stderr) == (0, True)


def test_a_url_with_a_sub_folder_means_that_folder(hub, own_folder, cli):
    inner = tiny.write(own_folder / "ckpt-5", "qwen2", shard="200KB")
    fill_cache(hub, own_folder, without=["ckpt-5/model.safetensors.index.json"])
    url = "https://huggingface.co/me/tiny/tree/main/ckpt-"
    scored = hub.run("score", "--json", "-m", f"{url}5", "the cat")
    assert scored.returncode == 0
    assert scored.stdout == cli("score", "--json", "-m", inner, "the cat").out
    assert "me/tiny has no folder ckpt-6" in hub.download(f"{url}6").stderr


def test_the_one_gguf_in_a_cache_is_not_taken_for_the_repositorys_model(hub, own_folder):
    write_gguf(own_folder, own_folder / "tiny-F16.gguf")
    fill_cache(hub, own_folder, without=["model.safetensors"])
    assert "tiny-F16.gguf" in hub.generate("me/tiny", HF_HUB_OFFLINE="1").stderr
    assert "Downloading model.safetensors" in hub.download("me/tiny").stderr


def test_a_tokenizer_comes_without_anyones_weights(hub, folder, tmp_path):
    (ggufs := tmp_path / "ggufs").mkdir()
    hub.repos["ggufs"] = write_gguf(folder, ggufs / "tiny-F16.gguf").parent
    expected = hub.run("tokenize", "-m", "me/ggufs:F16", "--tokenizer", folder, "the cat").stdout
    assert (len(expected.splitlines()), hub.requests) == (2, [])
    assert hub.run("tokenize", "--tokenizer", "me/ggufs:F16", "the cat").stdout == expected
    assert not list(hub.cache.rglob("*.gguf"))
    hub.requests.clear()
    assert (hub.run("tokenize", "-m", "me/ggufs:F16", "the cat").stdout, hub.requests) == (
        expected,
        [],
    )


def test_an_adapter_on_the_hub_brings_its_template_and_its_base(hub, folder, tmp_path):
    adapted = peft.get_peft_model(tiny.reference(folder), peft.LoraConfig())
    adapted.save_pretrained(lora := tmp_path / "lora")
    tiny.edit_json(lora / "adapter_config.json", base_model_name_or_path="me/tiny", revision="v2")
    (lora / "chat_template.jinja").write_text("{{ raise_exception('its own template') }}")
    hub.repos["lora"] = lora
    assert "its own template" in hub.generate("me/lora").stderr
    assert "/me/tiny/resolve/v2/model.safetensors" in hub.requests


def test_every_part_of_a_split_gguf_is_fetched(hub, folder, tmp_path, llama_tool):
    (ggufs := tmp_path / "ggufs").mkdir()
    whole = write_gguf(folder, tmp_path / "whole.gguf")
    split = [llama_tool("llama-gguf-split"), "--split-max-tensors", "20", whole, ggufs / "m-F16"]
    subprocess.run(split, check=True, capture_output=True)
    shutil.copy(whole, ggufs / "m-Q8_0.gguf")
    hub.repos["split"] = ggufs
    assert "It has: F16, Q8_0." in hub.download("me/split").stderr

    def listed():
        lines = map(json.loads, hub.run("models", "--json").stdout.splitlines())
        return [(line["name"], line["size"]) for line in lines if line["source"] == "Hugging Face"]

    assert len(hub.run("tokenize", "-m", "me/split:F16", "the cat").stdout.splitlines()) == 2
    assert hub.download("me/split:F16").returncode == 0
    assert listed() == [("m-F16", sum(part.stat().st_size for part in ggufs.glob("m-F16*")))]
    (second,) = hub.cache.rglob("*00002-of*.gguf")
    second.unlink()
    assert listed() == []
    assert (hub.download("me/split:F16").returncode, second.exists()) == (0, True)
