"""Who gets in, what is logged, the limits, and stopping."""

import json
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from support.programs import refusal, skip_under_sanitizers
from support.server import CHAT, COMPLETIONS, ENDLESS, LONG_CONTEXT, Server, asking, events_of, talking, wait_until

MIB = 1 << 20


@pytest.fixture
def model():
    return talking().save()


def head(length, path=COMPLETIONS):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def is_closed(connection):
    """Waits for that."""
    with suppress(ConnectionError):
        while connection.recv(1 << 16):
            pass
    return True


def test_the_address(model):
    with Server(model) as server:
        assert server.announcement["url"] == server.url
        assert "another --port" in refusal("serve", model, "--port", server.port)
    for host in ("0.0.0.0", "::", "0"):
        assert "--api-key-file" in refusal("serve", model, "--host", host, "--port", 0)
    assert "no scheme" in refusal("serve", model, "--allow-host", "https://example.org")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys(model, encoding):
    Path("keys").write_text("# Who has which\r\n first-key \r\n\r\nsecond-key", encoding)
    with Server(model, "--api-key-file", "keys") as server:
        for headers in (
            {"Authorization": "Bearer first-key"},
            {"authorization": "bearer second-key"},
            {"X-Api-Key": "first-key"},
        ):
            assert server.call(CHAT, asking("Hi"), headers)
        for value in ("", "Bearer ", "Bearer first", "Bearer first-keys", "Basic first-key", "Bearer # Who has which"):
            assert server.refusal(401, CHAT, asking("Hi"), {"Authorization": value})["code"] == "invalid_api_key"
        for path in ("/v1/models", "/metrics", "/tokenize", "/nothing"):
            assert server.fetch(path).headers["WWW-Authenticate"] == "Bearer"
        assert server.call("/health") and server.fetch("/").status == 200
    assert "first" not in server.log()


def test_key_files_that_are_refused(model):
    for text, cause in (("", "no key"), ("\n# key\n", "no key"), ("one\nAda: two\n", "line 2")):
        Path("keys").write_text(text)
        assert cause in refusal("serve", model, "--port", 0, "--api-key-file", "keys")


def test_a_foreign_host_or_origin(model):
    with Server(model, "--allow-host", "gpu.example") as server:
        own = f"127.0.0.1:{server.port}"
        for host in (own, "localhost", "LOCALHOST:9", "[::1]:80", "gpu.example:443"):
            assert server.call("/health", None, {"Host": host, "Origin": f"http://{host}"})
        assert server.call("/health", None, {"Origin": "https://gpu.example"})
        for host in (
            "evil.example",
            "localhost.evil.example",
            f"{own}.evil.example",
            "localhost:80@evil.example",
            "192.0.2.1",
            "",
        ):
            for path in ("/", "/v1/models"):
                assert (
                    server.refusal(403, path, None, {"Host": host, "Origin": f"http://{host}"})["code"]
                    == "foreign_host"
                )
        for origin in (
            "http://evil.example",
            "null",
            "http://127.0.0.1:1",
            f"http://{own}.evil.example",
            f"ftp://{own}",
        ):
            assert server.refusal(403, CHAT, asking("Hi"), {"Origin": origin})["code"] == "foreign_origin"
            preflight = server.fetch(CHAT, None, {"Origin": origin}, "OPTIONS")
            assert preflight.status == 403 and "Access-Control-Allow-Origin" not in preflight.headers


def test_logs_and_headers_have_nothing_that_a_client_wrote():
    secret, name = "SECRET\x1b[2J\r\nX-Evil: 1", 'a"b\x1b\n'
    with Server(talking(template="{{ raise_exception(messages[0].content) }}").save(name)) as server:
        responses = [
            server.fetch(CHAT, asking(secret)),
            server.fetch(CHAT, asking("Hi", model=secret)),
            server.fetch(COMPLETIONS, {"prompt": secret, "echo": True, "user": secret}),
            server.fetch("/SECRET%0d%0aX-Evil:%201?SECRET", method="SECRET"),
            server.fetch("/v1/models/SECRET%0d%0aX-Evil:%201"),
        ]
        assert 'model="a\\"b\x1b\\n"' in server.fetch("/metrics").body.decode()
    assert [response.status for response in responses] == [400, 404, 200, 404, 404]
    assert not any("SECRET" in str(response.headers) or "X-Evil" in response.headers for response in responses)
    assert len(server.log().splitlines()) == 5 and "SECRET" not in server.log() and "\x1b" not in server.log()


def test_bodies_that_are_too_large(model):
    with Server(model) as server:
        with server.socket() as connection:
            connection.sendall(head(10**12))
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
        for body in (b" " * (16 * MIB + 1), iter([b" " * MIB] * 17)):
            assert server.refusal(413, COMPLETIONS, body)["code"] == "body_too_large"
        assert server.call(COMPLETIONS, b'{"prompt": "a"}'.ljust(16 * MIB))
        wait_until(lambda: not server.metric("body_bytes"))
        with ExitStack() as stack:
            for _ in range(4):
                stack.enter_context(server.socket()).sendall(head(16 * MIB) + b" " * (16 * MIB - 1))
            wait_until(lambda: server.metric("body_bytes") == 64 * MIB - 4)
            assert server.refusal(503, CHAT, asking("Hi"))["code"] == "busy"
        wait_until(lambda: not server.metric("body_bytes"))
        assert server.choice(asking("Hi"))


def test_a_full_queue(model):
    with Server(model, *LONG_CONTEXT, "--parallel", 1, "--queue", 1) as server:
        with closing(server.begin(COMPLETIONS, ENDLESS)), closing(server.begin(COMPLETIONS, ENDLESS)):
            wait_until(lambda: server.metric("requests_active") == 2)
            assert server.refusal(429, CHAT, asking("Hi", stream=True))["type"] == "rate_limit_error"
            assert server.fetch(CHAT, asking("Hi")).headers["Retry-After"] and server.call("/health")
        wait_until(lambda: server.fetch(CHAT, asking("Hi")).status == 200)


def test_clients_that_stall_are_closed_but_not_those_that_wait(model):
    def trickle(connection):
        with suppress(OSError):
            while connection.send(b"a"):
                time.sleep(0.05)

    with Server(model, *LONG_CONTEXT, "--timeout", 2, "--parallel", 1) as server, ExitStack() as stack:
        running = stack.enter_context(closing(server.begin(COMPLETIONS, ENDLESS)))
        wait_until(lambda: server.metric("replies_running"))
        waiting = stack.enter_context(closing(server.begin(CHAT, asking("Hi", stream=True))))
        stalling = [stack.enter_context(server.socket()) for _ in range(4)]
        for connection, start in zip(
            stalling, (b"", head(99), b"GET / HTTP/1.1\r\nX-Slow: ", head(10**6)), strict=True
        ):
            connection.sendall(start)
        for connection in stalling[2:]:
            threading.Thread(target=trickle, args=[connection], daemon=True).start()
        assert all(map(is_closed, stalling))
        running.close()
        assert events_of(waiting.getresponse().read())
        with closing(server.begin(COMPLETIONS, ENDLESS | {"stream": True, "logprobs": 20, "max_tokens": 190_000})):
            wait_until(lambda: server.log().count(" 499 ") == 2)


def test_idle_connections_make_way(model):
    with Server(model, "--timeout", 1000) as server, ExitStack() as stack:
        idle = [stack.enter_context(server.socket()) for _ in range(520)]
        assert server.choice(asking("Hi")) and is_closed(idle[0])


def test_caches_keep_to_the_memory_limit():
    """A token takes 64 KiB of cache."""
    skip_under_sanitizers()
    wide = talking(num_hidden_layers=4, head_dim=256, num_attention_heads=16, num_key_value_heads=16, hidden_size=32)
    with Server(wide.save(), "--max-memory", "150MiB", "--parallel", 2, "-c", 8192, "-t", 2) as server:
        prompts = [[token] * 400 for token in range(10, 16)]
        assert len(server.call(COMPLETIONS, {"prompt": prompts, "max_tokens": 2})["choices"]) == 6
        assert "cache" in server.refusal(400, COMPLETIONS, {"prompt": [5] * 4000})["message"]
        assert server.refusal(503, COMPLETIONS, ENDLESS | {"prompt": [5] * 900})["code"] == "out_of_memory"
        assert server.choice(asking("Hi"))
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        assert int(status.partition("VmHWM:")[2].split()[0]) < 150 * 1024


def test_sigterm_lets_requests_finish(model):
    with Server(model, *LONG_CONTEXT, "--parallel", 1) as server:
        kept = server.begin("/health")
        kept.getresponse().read()
        running = server.begin(COMPLETIONS, ENDLESS)
        wait_until(lambda: server.metric("replies_running"))
        waiting = [server.begin(CHAT, asking("Hi", stream=streams)) for streams in (False, True)]
        wait_until(lambda: server.metric("replies_waiting") == 2)
        server.process.terminate()

        def is_refusing():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.port))

        wait_until(is_refusing)
        kept.request("POST", CHAT, json.dumps(asking("Hi")))
        assert kept.getresponse().status == 503
        running.close()
        assert json.load(waiting[0].getresponse())["usage"]["completion_tokens"] == 12
        assert events_of(waiting[1].getresponse().read())
        assert server.process.wait(300) == 0


def test_a_second_signal_ends_it_at_once(model):
    server = Server(model, *LONG_CONTEXT)
    with closing(server.begin(COMPLETIONS, ENDLESS)):
        wait_until(lambda: server.metric("replies_running"))
        wait_until(lambda: server.process.terminate() or server.process.poll())
    assert server.process.returncode == -signal.SIGTERM
