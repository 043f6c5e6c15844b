"""Starts gguf-serve on a spare port, and talks to it. GGUFKIT_SERVER names another command for it."""

import http.client
import json
import os
import shlex
import socket
import subprocess
import tempfile
import time
from contextlib import closing

from support import tiny
from support.answers import SHOWING_TOOLS
from support.chat import message
from support.decoding import endless
from support.programs import command

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PATIENCE = 120
# With a context that allows it, this goes on until it is cancelled.
ENDLESS = {"prompt": "Go on", "max_tokens": 1_000_000, "ignore_eos": True}
LONG_CONTEXT = ["-c", 2_000_000]


def talking(seed=0, template=SHOWING_TOOLS, **settings):
    """A tiny chat model that never stops."""
    checkpoint = endless(tiny.llama(seed, **tiny.SMALL | settings))
    checkpoint.tokenizer_config["chat_template"] = template
    return checkpoint


def asking(text, **settings):
    return {"messages": [message("user", text)], "temperature": 0, "max_tokens": 12} | settings


def wait_until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def events_of(body):
    *events, done, rest = body.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


def text_of(choice):
    return choice["text"] if "text" in choice else choice.get("message", choice.get("delta")).get("content") or ""


class Server:
    """Leaving it sends SIGTERM, after which it must end with status 0."""

    def __init__(self, *arguments, env=None):
        line = shlex.split(os.environ.get("GGUFKIT_SERVER", "")) or command("serve")
        line += ["--port", "0", "--json", *map(str, arguments)]
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=self._log, env=env)
        self.announcement = json.loads(self.process.stdout.readline() or "null")
        assert self.announcement, self.log()
        self.port = int(self.announcement["url"].rpartition(":")[2])
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        (self.process.kill if failure else self.process.terminate)()
        try:
            assert self.process.wait(PATIENCE) == 0 or failure, self.log()[-4000:]
        finally:
            self.process.kill()
            self.process.stdout.close()
            print(self.log()[-4000:])

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def begin(self, path, body=None, headers=None, method=None):
        """Sends a request, and returns its connection."""
        connection = self.connect()
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def fetch(self, *request, **options):
        """The response, with its bytes as `body`."""
        with closing(self.begin(*request, **options)) as connection:
            response = connection.getresponse()
            response.body = response.read()
            return response

    def call(self, *request, **options):
        response = self.fetch(*request, **options)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def refusal(self, status, *request, **options):
        """The error, which has OpenAI's shape."""
        response = self.fetch(*request, **options)
        assert (response.status, response.headers["Content-Type"]) == (status, "application/json"), response.body
        error = json.loads(response.body)["error"]
        assert error.keys() == {"message", "type", "param", "code"} and error["message"]
        return error

    def choice(self, request):
        (choice,) = self.call(CHAT if "messages" in request else COMPLETIONS, request)["choices"]
        return choice

    def stream(self, request):
        response = self.fetch(CHAT if "messages" in request else COMPLETIONS, request | {"stream": True})
        assert response.status == 200 and response.headers.get_content_type() == "text/event-stream", response.body
        return events_of(response.body)

    def metric(self, name):
        """The sum over its labels."""
        lines = (line.rpartition(" ") for line in self.fetch("/metrics").body.decode().splitlines())
        return sum(float(value) for key, _, value in lines if key.partition("{")[0] == f"ggufkit_{name}")
