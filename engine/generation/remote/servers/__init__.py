"""The kinds of server, and how to tell them apart."""

from collections.abc import Mapping
from typing import Any

from glasschat.engine.generation.remote.connection import Connection
from glasschat.engine.generation.remote.servers.base import Server
from glasschat.engine.generation.remote.servers.glasschat import GlasschatServer
from glasschat.engine.generation.remote.servers.llama_cpp import LlamaServer
from glasschat.engine.generation.remote.servers.ollama import open_ollama
from glasschat.engine.generation.remote.servers.openai import OpenAiServer
from glasschat.engine.generation.remote.servers.vllm import VllmServer


def open_server(connection: Connection, card: Mapping[str, Any], context: int | None) -> Server:
    """`card` is the model's entry in the server's list."""
    owner = card.get("owned_by")
    if owner == "llamacpp":
        return LlamaServer(connection, card)
    if owner == "glasschat":
        return GlasschatServer(connection, card)
    if owner == "vllm":
        return VllmServer(connection, card)
    return open_ollama(connection, card, context) or OpenAiServer(connection, card)
