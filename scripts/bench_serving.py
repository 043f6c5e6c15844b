"""A load of chats on an OpenAI server, for scripts/bench."""

import http.client
import json
import socket
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

from bench_runs import Command, fail
from bench_setup import DECODED_TOKENS, TEXT

CHATS_EACH, QUESTION_LETTERS = 2, 400


class Service(NamedTuple):
    tokens_per_second: float  # Generated ones, of all clients, over the whole time.
    first_token_ms: float  # The mean.


def _connect(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port))


def _chat(port: int, number: int, tokens: int) -> tuple[float, int]:
    """The seconds to the first token, and the number of tokens. Each question is another passage."""
    question = TEXT.read_text()[QUESTION_LETTERS * number :][:QUESTION_LETTERS]
    request = {"messages": [{"role": "user", "content": question}], "max_tokens": tokens, "temperature": 0}
    request |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    with _connect(port) as connection:
        start = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", json.dumps(request))
        lines = [(time.perf_counter(), line) for line in connection.getresponse() if b"{" in line]
    last = json.loads(lines[-1][1].removeprefix(b"data: ")) if lines else {}
    if "usage" not in last:
        fail(f"the server on port {port} did not answer a chat: {last}")
    return lines[0][0] - start, last["usage"]["completion_tokens"]


def _is_ready(port: int) -> bool:
    with suppress(OSError), _connect(port) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _load(port: int, clients: int) -> Service:
    _chat(port, clients * CHATS_EACH, 2)  # So that the weights are in memory.
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        chats = list(pool.map(lambda number: _chat(port, number, DECODED_TOKENS), range(clients * CHATS_EACH)))
    rate = sum(tokens for _, tokens in chats) / (time.perf_counter() - start)
    return Service(rate, 1000 * statistics.mean(seconds for seconds, _ in chats))


def serve_chats(command: Command, clients: int) -> Service:
    """Starts the server anew, so that its cache is empty."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    words = [*map(str, command), "--port", str(port)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(words, stdout=log, stderr=log) as server:
        try:
            while not _is_ready(port):
                if server.poll() is not None:
                    log.seek(0)
                    fail(f"{words[0]} did not start:\n{log.read()[-2000:].decode(errors='replace')}")
                time.sleep(0.1)
            return _load(port, clients)
        finally:
            server.terminate()
