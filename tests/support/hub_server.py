"""A stand-in for the Hugging Face Hub on the loopback address, which misbehaves on request."""

import hashlib
import json
import threading
from collections import Counter, namedtuple
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "org/tiny"
ADDRESS = f"hf://{REPOSITORY}"
WEIGHTS = "model.safetensors"
FOLDER = Path("cache/models--org--tiny")
PAGE_ENTRIES = 3

Request = namedtuple("Request", "path query headers")


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None  # The connection ends after this many bytes,
    hold: threading.Event | None = None  # but not before this is set.


def refused(status, code):
    return Answer(status, headers={"X-Error-Code": code})


def redirect(url):
    return Answer(302, b"moved", {"Location": url})


def is_sample(request):
    """A request for a part. A download asks for all the rest, unless the file is huge."""
    return (request.headers["Range"] or "-")[-1] != "-"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, urlsplit(self.path)
        request = Request(parts.path, parts.query, self.headers)
        hub.requests.append(request)
        answer = hub.answer(request)
        answer = hub.tamper(request, answer) or answer
        hub.sent[unquote(parts.path.rpartition("/")[2])] += len(answer.body)
        self.send_response(answer.status)
        for name, value in (answer.headers | {"Content-Length": len(answer.body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(answer.body[: answer.cut_at])
        if answer.hold:
            answer.hold.wait(60)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """Serves `files`, a dict of bytes by path. `tamper(request, answer)` may change or replace any answer."""

    def __init__(self, files, tls=None, repository=REPOSITORY):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files, self.repository = files, repository
        self.commit = "c0" * 20
        self.revisions = ["main"]
        self.requests = []
        self.sent = Counter()  # Bytes, by the last part of the path.
        self.tamper = lambda request, answer: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def hash_of(self, path):
        data = self.files[path]
        if path.endswith(".safetensors"):
            return hashlib.sha256(data).hexdigest()
        return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()

    def downloads(self):
        return [unquote(r.path.split("/", 5)[5]) for r in self.requests if "/resolve/" in r.path and not is_sample(r)]

    def ranges(self, name):
        return [r.headers["Range"] for r in self.requests if r.path.endswith(f"/{name}") and not is_sample(r)]

    def blob(self, path):
        return FOLDER / "blobs" / self.hash_of(path)

    def forget(self):
        self.requests.clear()
        self.sent.clear()

    def answer(self, request):
        if f"/{self.repository}/" not in request.path + "/":
            return refused(401, "RepoNotFound")
        rest = request.path.partition(self.repository)[2] or "/revision/main"
        _, action, revision, *path = map(unquote, rest.split("/"))
        if revision not in [*self.revisions, self.commit]:
            return refused(404, "RevisionNotFound")
        if action == "revision":
            info = {"id": self.repository, "sha": self.commit, "siblings": [{"rfilename": name} for name in self.files]}
            return Answer(body=json.dumps(info).encode())
        return self._page(request) if action == "tree" else self._file(request, "/".join(path))

    def _entry(self, path):
        size, oid = len(self.files[path]), self.hash_of(path)
        entry = {"type": "file", "path": path, "size": size, "oid": oid}
        if path.endswith(".safetensors"):
            entry |= {"oid": "ab" * 20, "lfs": {"oid": oid, "size": size, "pointerSize": 134}}
        return entry

    def _page(self, request):
        start = int(parse_qs(request.query).get("cursor", [0])[0])
        entries = [{"type": "directory", "path": "onnx", "size": 0, "oid": "cd" * 20}, *map(self._entry, self.files)]
        answer = Answer(body=json.dumps(entries[start : start + PAGE_ENTRIES]).encode())
        if start + PAGE_ENTRIES < len(entries):
            page = f"{self.url}{request.path}?recursive=true&cursor="
            answer.headers["Link"] = f'<{page}0>; rel="first", <{page}{start + PAGE_ENTRIES}>; rel="next"'
        return answer

    def _file(self, request, path):
        if path not in self.files:
            return refused(404, "EntryNotFound")
        data, headers = self.files[path], {"ETag": f'"{self.hash_of(path)}"', "X-Repo-Commit": self.commit}
        if not request.headers["Range"]:
            return Answer(200, data, headers)
        first, last = request.headers["Range"].removeprefix("bytes=").split("-")
        start, end = int(first), min(int(last or len(data)) + 1, len(data))
        return Answer(206, data[start:end], headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"})
