"""Downloading, against a small hub of our own on localhost."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.gguf_writer import write_gguf
from glasschat.weights.sources.locate import HubModel, parse_hub_id, pick_gguf
from tests.support import tiny

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        listing = re.match(r"/api/models/me/([\w-]+)/revision/", self.path)
        file = re.match(r"/me/([\w-]+)/resolve/(?:main|v2)/(.+)", self.path)
        name = (listing or file or [0, ""])[1]
        if name not in hub.repos:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        if listing:
            files = [{"rfilename": file.name} for file in hub.repos[name].iterdir()]
            return self.answer(200, json.dumps({"id": name, "siblings": files}).encode(), {})
        if name == "gated" and self.headers["Authorization"] != "Bearer hf_secret":
            return self.answer(401, b"", {"X-Error-Code": "GatedRepo"})
        data = (hub.repos[name] / file[2]).read_bytes()
        return self.answer(
            200, data, {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        )

    def answer(self, status, data, headers):
        cut = self.server.cut and self.command == "GET" and self.path.endswith(".safetensors")
        self.send_response(500 if cut and self.headers["Range"] else status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[:1000] if cut else data)

    do_HEAD = do_GET  # noqa: N815


@pytest.fixture
def hub(own_folder, tmp_path):
    (own_folder / "model.onnx").write_text("not needed")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repos, server.requests, server.cut = {"tiny": own_folder, "gated": own_folder}, [], False
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    address = {
        "HF_HOME": str(tmp_path / "hf"),
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
    }
    clean = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}

    def run(*arguments, **variables):
        command = [Path(sys.executable).with_name("glasschat"), *arguments]
        return subprocess.run(
            command,
            env=clean | address | variables,
            input="",
            capture_output=True,
            text=True,
            timeout=90,
        )

    server.run = run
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
    assert "It has: F16" in hub.generate("me/ggufs").stderr
    assert {"me/shards", "tiny-F16"} <= {
        json.loads(line)["name"] for line in hub.run("models", "--json").stdout.splitlines()
    }


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, own_folder):
    tiny.edit_json(own_folder / "config.json", model_type="bert")
    assert "model_type 'bert'" in hub.generate("me/tiny").stderr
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
    ],
)
def test_ways_of_naming_a_model(typed, meant):
    assert parse_hub_id(typed) == HubModel(*meant)


def test_a_quantisation_is_matched_whole():
    assert (
        pick_gguf(["m-BF16.gguf", "mmproj-F16.gguf", "model.f16.gguf"], "F16") == "model.f16.gguf"
    )


def test_other_programs_models_are_listed(cli, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    studio, ollama = tmp_path / ".lmstudio/models/me/tiny", tmp_path / ".ollama/models"
    manifests = ollama / "manifests/registry/library/tiny"
    for place in (studio, manifests, ollama / "blobs"):
        place.mkdir(parents=True)
    write_gguf(folder, studio / "studio.gguf")
    write_gguf(folder, ollama / "blobs/sha256-12")
    layers = [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:12"}]
    (manifests / "latest").write_text(json.dumps({"layers": layers}))
    (manifests / "broken").write_text("{")
    found = {line["source"]: line for line in cli("models", "--json").lines}
    assert (found["ollama"]["name"], found["LM Studio"]["name"]) == ("tiny:latest", "studio")
    assert cli("generate", "-m", found["ollama"]["model"], "--max-tokens", 2, "hi").status == 0
