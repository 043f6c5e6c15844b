"""Mixed requests from many clients at once. scripts/test also runs this under ThreadSanitizer.

With GGUFKIT_THOROUGH it makes 2,000 of them."""

import base64
import json
import os
import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from support import families, rerankers, tiny, towers
from support.chat import CHATML, TOOLS
from support.decoding import endless
from support.models import converted, quantized
from support.server import CHAT, COMPLETIONS, Server, asking, events_of, talking, wait_until

COUNT = 2000 if os.environ.get("GGUFKIT_THOROUGH") else 240
CLIENTS = 12
TEXT = tiny.TEXT.read_text()


def models():
    source = converted(talking())
    seeing = towers.checkpoint("idefics3")
    seeing.tokenizer_config["chat_template"] = CHATML
    hybrid = endless(families.checkpoint("qwen35")).save("hybrid")
    return [source, quantized(source, "Q4_0"), hybrid, seeing.save("seeing"), rerankers.bert().save("ranker")]


def requests():
    for i in range(8):
        text = TEXT[: 40 * i] + f" {i}"
        picture = base64.b64encode(Path(towers.picture(20 + i, 30)).read_bytes()).decode()
        part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}
        yield CHAT, asking(text, model="model", temperature=1, seed=i, n=1 + i % 3, logprobs=True, stream=i % 2 > 0)
        yield CHAT, asking(text, model="out", compare_with="model", stream=True, tools=TOOLS[1:])
        yield CHAT, asking([part], model="seeing", max_tokens=3)
        yield COMPLETIONS, {"model": "hybrid", "prompt": text, "temperature": 0, "echo": i % 2 > 0, "logprobs": 2}
        yield "/v1/embeddings", {"model": "out", "input": [text, "A river"]}
        yield "/v1/rerank", {"query": "A river", "documents": [text, "The sky"], "truncate": True}
        yield "/tokenize", {"model": "model", "content": text}


def meaning(body):
    """Without what may differ between runs: ids, times, the cache's part, and the order of choices in a stream."""
    if body.startswith(b"data:"):
        return sorted((event["choices"][0] for event in events_of(body)), key=lambda choice: choice["index"])
    return {name: value for name, value in json.loads(body).items() if name not in ("id", "created", "usage")}


def in_bytes(path, request):
    body = json.dumps(request).encode()
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def vanish(server, chance, path, request):
    """At any point of the request or of a long response, with or without a reset."""
    whole = in_bytes(path, request | {"max_tokens": 100})
    with server.socket() as connection:
        connection.sendall(whole[: chance.choice([len(whole), len(whole), chance.randrange(len(whole))])])
        time.sleep(chance.random() / 20)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", chance.randrange(2), 0))


def dawdle(server, path, request):
    def pieces(body):
        for start in range(0, len(body), len(body) // 4):
            time.sleep(0.01)
            yield body[start : start + len(body) // 4]

    with closing(server.begin(path, pieces(json.dumps(request).encode()))) as connection:
        response = connection.getresponse()
        start = response.read(10)
        time.sleep(0.05)
        return start + response.read()


def test_a_soak():
    cases = list(requests())
    asan = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=4"  # It would look like a leak.
    with Server(
        *models(), "-c", 1024, "--parallel", 3, "-t", 2, "-q", env=os.environ | {"ASAN_OPTIONS": asan}
    ) as server:
        wanted = [meaning(server.fetch(*case).body) for case in cases]
        assert not any("error" in one for one in wanted)

        def act(seed):
            chance = random.Random(seed)
            index, kind = chance.randrange(len(cases)), chance.randrange(10)
            path, request = cases[index]
            if kind < 2:
                vanish(server, chance, path, request)
            elif kind == 2:
                body = json.dumps(request).encode()
                server.refusal(400, path, body[: chance.randrange(len(body))] + chance.choice([b"", b"\xff", b"\0"]))
                assert server.metric("requests_active") <= 4 * CLIENTS
            else:
                body = dawdle(server, path, request) if kind == 3 else server.fetch(path, request).body
                assert meaning(body) == wanted[index]

        sizes = []
        with ThreadPoolExecutor(CLIENTS) as pool:
            for quarter in range(4):
                list(pool.map(act, range(quarter, COUNT, 4)))
                wait_until(lambda: not server.metric("requests_active"))
                assert server.metric("replies_running") == server.metric("replies_waiting") == 0
                sizes.append(server.metric("resident_bytes"))
        print("resident MiB:", [round(size / 2**20, 1) for size in sizes])
        assert sizes[3] < 1.2 * max(sizes[:2])
