"""A real server on localhost, on a thread of the tests' own process."""

import threading
from contextlib import contextmanager

import httpx2
import openai

from glasschat.engine.serving.scheduler import Scheduler
from glasschat.engine.serving.thread import EngineThread
from glasschat.tui.server.activity import Activity
from glasschat.tui.server.endpoints import Service
from glasschat.tui.server.guards import Access
from glasschat.tui.server.running import Server, listen, url_of
from tests.support.waiting import HANG_SECONDS

HELLO = [{"role": "user", "content": "Hello"}]


class Served:
    def __init__(self, url, service=None, scheduler=None):
        self.url = url
        self.service = service
        self.scheduler = scheduler
        self.http = httpx2.Client(base_url=url, timeout=HANG_SECONDS, trust_env=False)
        self.client = openai.OpenAI(
            base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=self.http
        )

    def chat(self, messages=HELLO, **fields):
        usual = {"model": "", "seed": 1, "max_tokens": 8}
        return self.client.chat.completions.create(messages=messages, **usual | fields)

    def complete(self, prompt="the cat", **fields):
        return self.client.completions.create(prompt=prompt, **{"model": "", "seed": 1} | fields)


@contextmanager
def served(model, access=None, defaults=None):
    scheduler = Scheduler(model, 1 << 32)
    service = Service(model, model.info.name, defaults or {}, EngineThread(scheduler), Activity())
    server = Server(service, access or Access())
    with listen("127.0.0.1", 0, "") as listener:
        running = Served(url_of(listener), service, scheduler)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield running
        finally:
            running.http.close()
            server.should_exit = True
            thread.join()
