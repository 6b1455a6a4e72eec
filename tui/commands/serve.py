"""`glasschat serve`"""

import gc
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import click

from glasschat.engine.kinds import DECODERS
from glasschat.engine.machine import free_memory
from glasschat.tui.commands import options
from glasschat.tui.commands.output import notice, progress
from glasschat.tui.settings import edits_from, load_settings
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.api import Model
lazy from glasschat.engine.loader import load_model
lazy from glasschat.engine.serving.scheduler import Scheduler
lazy from glasschat.engine.serving.thread import EngineThread
lazy from glasschat.tui.server.activity import Activity
lazy from glasschat.tui.server.endpoints import Service
lazy from glasschat.tui.server.guards import KEY_VARIABLE, Access, host_name
lazy from glasschat.tui.server.recorder import Recorder
lazy from glasschat.tui.server.running import Server, listen, url_of

USUAL_PORTS = {"http": ":80", "https": ":443"}


def _origin(given: str) -> str:
    """As a browser sends it."""
    problem = UsageError(f"{given!r:.80} is no origin. Write it as in http://localhost:3000.")
    try:
        url = urlsplit(given.strip().lower())
    except ValueError:
        raise problem from None
    if not url.scheme or not url.netloc or "*" in url.netloc or url.path.strip("/"):
        raise problem
    return f"{url.scheme}://{url.netloc.removesuffix(USUAL_PORTS.get(url.scheme, ''))}"


def _host(given: str) -> str:
    if "/" in given or "*" in given or not (name := host_name(given.strip())):
        raise UsageError(f"{given!r:.80} is no host name. Write it as in host.docker.internal.")
    return name


def _warm_up(model: Model, defaults: Mapping[str, Any]) -> None:
    """Refuses a bad default now, and spares the first client the reading in of the weights."""
    settings = {**defaults, "max_tokens": 2}
    list(model.generate([0], cache=model.new_cache(), report=progress, **settings))


@click.command()
@click.option("--host", default="127.0.0.1", help="Any but loopback needs GLASSCHAT_SERVE_KEY.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    metavar="N",
    help="Default: 8080. 0 takes any that is free.",
)
@click.option("--name", help="What clients call the model. Default: its own name.")
@click.option("--record", is_flag=True, help="Store each exchange, for the app to open.")
@click.option(
    "--allow-origin", multiple=True, metavar="URL", help="A web page that may use it. Repeatable."
)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="A name that it answers to. Repeatable."
)
@click.option(
    "--cache-memory",
    type=click.FloatRange(0, 1e6),
    metavar="GB",
    help="For all requests' caches. Default: half of what is free.",
)
@options.model_options
@options.edit_options
@options.setting_options
def serve(
    host: str,
    port: int,
    name: str | None,
    record: bool,
    allow_origin: Sequence[str],
    allow_host: Sequence[str],
    cache_memory: float | None,
    **flags: Any,
) -> None:
    """Serve a model to other programs, with OpenAI's API.

    The sampling flags are defaults, which a request's fields outrank.
    """
    if record and options.saving_is_off():
        raise UsageError("--record stores each exchange. Leave it out, or --no-save.")
    if flags["special"] is False:
        raise UsageError("A raw prompt's control tokens are read as such. Leave out --no-special.")
    given = options.given(flags)
    setup = load_settings().setup(given)
    model_options = replace(setup.options, special=True)
    edits = edits_from(given)
    key = os.environ.get(KEY_VARIABLE, "").strip()
    hosts = {*map(_host, allow_host), host_name(host)} - {""}
    access = Access(key, hosts, set(map(_origin, allow_origin)))
    activity = Activity()
    with closing(listen(host, port, key)) as listener:
        recorder = Recorder(model_options, activity.say) if record else None
        model = load_model(model_options, progress, DECODERS).with_edits(edits, progress)
        _warm_up(model, setup.sampling)
        cache_bytes = free_memory() // 2 if cache_memory is None else int(cache_memory * 1e9)
        engine = EngineThread(Scheduler(model, cache_bytes))
        service = Service(
            model, name or model.info.name, setup.sampling, engine, activity, recorder
        )
        for message in (model.info.label, *model.info.notices):
            notice(message)
        facts = [f"Serving {service.name} at {url_of(listener)}/v1"]
        if key:
            facts.append("needs its key")
        if record:
            facts.append("recording")
        notice(" · ".join([*facts, "Ctrl+C stops it"]))
        gc.freeze()  # or each full collection would go through the vocabulary, amid replies
        Server(service, access).run([listener])
