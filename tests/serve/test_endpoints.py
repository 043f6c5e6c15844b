"""Several models, pictures, rankings, tokens, and requests that are refused."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import families, rerankers, tiny, towers
from support.chat import CHATML, TOOLS, message
from support.embedders import LINES, sentence_model
from support.models import converted
from support.programs import refusal, report, run
from support.server import CHAT, COMPLETIONS, Server, asking, talking, text_of


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(talking().save(tmp_path_factory.mktemp("endpoints") / "model")) as server:
        yield server


def test_several_models():
    folder, other = talking().save("talker"), talking(1, vocab_size=640).save("private/talker")
    with Server(folder, other, sentence_model(families.checkpoint("bert")), rerankers.bert().save("ranker")) as server:
        listed = {model["id"]: model["capabilities"][0] for model in server.call("/v1/models")["data"]}
        assert listed == {"talker": "completions", "talker-2": "completions", "model": "embeddings", "ranker": "rerank"}
        assert server.announcement["models"] == list(listed)
        for name, path in (("talker", folder), ("talker-2", other), (str(other), other)):
            wanted = report("run", path, "--chat", "-p", "Hi", "-n", 12, "--temp", 0)["text"]
            assert text_of(server.choice(asking("Hi", model=name))) == wanted
        assert "talker, talker-2" in server.refusal(400, CHAT, asking("Hi"))["message"]
        assert server.refusal(404, CHAT, asking("Hi", model="private"))["code"] == "model_not_found"
        assert "/v1/rerank" in server.refusal(400, CHAT, asking("Hi", model="ranker"))["message"]
        compared = asking("Hi", model="talker", compare_with="talker-2")
        assert "vocabularies" in server.refusal(400, CHAT, compared)["message"]
        assert server.call("/v1/embeddings", {"input": "Hi"})["model"] == "model"
        assert server.call("/v1/rerank", {"query": "Hi", "documents": ["Ho"]})["model"] == "ranker"


def test_the_ids_of_files_keep_their_types():
    source = converted(talking())
    run("quantize", source, "model-Q8_0.gguf", "Q8_0")
    run("quantize", source, "model-Q4_0.gguf", "Q4_0", "--split-max-size", "60K")
    with Server(source, "./model-Q8_0.gguf", next(Path().glob("*-00001-of-*")), "model/") as server:
        assert server.announcement["models"] == ["model", "model-Q8_0", "model-Q4_0", "model-2"]
        assert server.call(CHAT, asking("Hi", model="model-Q8_0.gguf"))["model"] == "model-Q8_0"


def test_many_embeddings_and_texts_that_are_too_long():
    folder = sentence_model(families.checkpoint("bert"), longest=64)
    Path("lines.txt").write_text("\n".join(LINES))
    wanted = report("run", folder, "--embed", "-f", "lines.txt")
    with Server(folder) as server:
        assert server.refusal(400, "/v1/embeddings", {"input": LINES})["code"] == "context_length_exceeded"
        found = server.call("/v1/embeddings", {"input": LINES, "truncate": True})
        assert [item["index"] for item in found["data"]] == list(range(len(LINES)))
        assert found["usage"]["prompt_tokens"] > 512  # A batch.
        vectors = np.float32([item["embedding"] for item in found["data"]])
        np.testing.assert_array_equal(vectors, np.float32(wanted["embeddings"]))
        assert server.call("/v1/embeddings", {"input": wanted["prompt_tokens"]})["data"] == found["data"][:1]
        for wrong in ({"input": ""}, {"input": [10**6]}, {"input": "a", "dimensions": 97}, {"input": ["a"] * 2049}):
            assert server.refusal(400, "/v1/embeddings", wrong)["param"] == list(wrong)[-1]


@pytest.mark.parametrize("labels", [1, 3])
def test_reranking(labels):
    folder, documents = rerankers.bert(labels).save(), [line[:60] for line in LINES]
    scores = report("run", folder, "--rerank", "A river", *(word for text in documents for word in ("-p", text)))
    wanted = np.float32(scores["scores"]).reshape(len(documents), -1)[:, 0]
    with Server(folder) as server:
        request = {"query": "A river", "documents": [{"text": documents[0]}, *documents[1:]]}
        results = server.call("/v1/rerank", request)["results"]
        best = server.call("/rerank", request | {"top_n": 2, "return_documents": True})["results"]
    order = np.argsort(-wanted, kind="stable")
    assert [(one["index"], np.float32(one["relevance_score"])) for one in results] == [(i, wanted[i]) for i in order]
    assert [one["document"]["text"] for one in best] == [documents[i] for i in order[:2]]


def test_tokens(server):
    text = "Grüß 🙂\0<|im_end|>"
    tokens = server.call("/tokenize", {"content": text})["tokens"]
    assert tokens == tiny.llama(**tiny.SMALL).encode(text) and tokens[-1] == 2
    assert server.call("/detokenize", {"tokens": tokens}) == {"content": text}
    assert 2 not in server.call("/tokenize", {"prompt": text, "parse_special": False})["tokens"]
    pieces = [token["piece"] for token in server.call("/tokenize", {"content": text, "with_pieces": True})["tokens"]]
    assert b"".join(piece.encode() if isinstance(piece, str) else bytes(piece) for piece in pieces) == text.encode()
    assert server.call("/detokenize", {"tokens": []}) == {"content": ""}
    assert server.refusal(400, "/detokenize", {"tokens": [tiny.VOCABULARY]})["param"] == "tokens"


def showing(*urls):
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "low"}} for url in urls]
    return asking([*parts, {"type": "text", "text": "What <image> is it?"}], max_tokens=4, logprobs=True)


def data_url(path):
    return f"data:image/png;base64,{base64.b64encode(Path(path).read_bytes()).decode()}"


@pytest.mark.parametrize("name", ["idefics3", "gemma3", "qwen3-vl"])
def test_pictures(name):
    checkpoint = towers.checkpoint(name)
    checkpoint.tokenizer_config["chat_template"] = CHATML
    paths = [towers.picture(150, 61, "one.png"), towers.picture(47, 90, "two.jpg")]
    model = converted(checkpoint, "--allow-inexact")
    run("convert", "model", "--mmproj", "-o", "mmproj.gguf")
    shutil.copy(model, "copy.gguf")
    with Server(model, "copy.gguf", "--mmproj", "mmproj.gguf", "-c", 2048) as server:
        for chosen in (paths, paths[::-1], paths):
            options = ["--mmproj", "mmproj.gguf", *(word for path in chosen for word in ("--image", path)), "-c", 2048]
            wanted = report(
                "run", model, "--chat", "-p", "What <image> is it?", *options, "-n", 4, "--temp", 0, "--top-probs", 1
            )
            found = server.call(CHAT, showing(*map(data_url, chosen)) | {"model": "model", "compare_with": "copy"})
            (choice,) = found["choices"]
            chances = [step["probability"] for step in wanted["top_probs"]]
            assert np.exp([entry["logprob"] for entry in choice["comparison"]]) == pytest.approx(chances, rel=1e-6)
            assert [entry["kld"] for entry in choice["comparison"]] == [0] * len(chances)
        assert found["usage"]["prompt_tokens_details"]["cached_tokens"] > len(wanted["prompt_tokens"]) - 20


def test_pictures_that_are_refused(server):
    checkpoint = towers.checkpoint("idefics3")
    checkpoint.tokenizer_config["chat_template"] = CHATML
    path = Path(towers.picture(30, 30)).resolve()
    assert "takes no images" in server.refusal(400, CHAT, showing(data_url(path)))["message"]
    with Server(checkpoint.save()) as seeing:
        for url in (f"{seeing.url}/v1/models", path.as_uri(), str(path), "data:image/png,abc", "data:;base64,a!b"):
            assert "data URL" in seeing.refusal(400, CHAT, showing(url))["message"]
        assert "image 2: " in seeing.refusal(400, CHAT, showing(data_url(path), data_url(path)[:90]))["message"]
        assert seeing.refusal(400, CHAT, showing(*[data_url(path)] * 500))["code"] == "context_length_exceeded"
        assert seeing.choice(showing(data_url(path)))
    run("convert", "model", "--mmproj", "-o", "mmproj.gguf")
    assert "does not fit" in refusal("serve", converted(talking(), name="text"), "--port", 0, "--mmproj", "mmproj.gguf")


WRONG = {
    "temperature": [-1, "hot", float("nan")],
    "top_p": [2],
    "n": [0, 257, 1.5],
    "max_tokens": [-2, "5"],
    "stop": [5, ["a"] * 65, "a" * 257, "a\0"],
    "stream": ["yes"],
    "top_logprobs": [21],
    "logit_bias": [{"a": 1}, {"1": 101}, {"600": 1}, {"-1": 1}, [1]],
    "messages": [[], "Hi", ["Hi"], [{"role": "user"}], [message("user", [{"type": "input_audio"}])]],
    "tools": [[{"type": "web_search"}], [{"type": "function", "function": {"name": "f", "strict": True}}]],
    "tool_choice": ["required", TOOLS[0]],
    "response_format": [{"type": "json_schema", "json_schema": {}}],
    "functions": [[TOOLS[0]["function"]]],
    "modalities": [["audio"]],
    "web_search_options": [{}],
    "grammar": ['root ::= "a"'],
    "typical_p": [0.5],
    "best_of": [2],
    "echo": [True],
}


@pytest.mark.parametrize("name", WRONG)
def test_a_parameter_that_cannot_be_honoured_is_named(server, name):
    for value in WRONG[name]:
        error = server.refusal(400, CHAT, asking("Hi") | {name: value})
        assert error["param"] == name and name in error["message"]


def test_parameters_that_change_nothing(server):
    idle = {"user": "me", "store": True, "metadata": {"a": "b"}, "service_tier": "auto", "cache_prompt": True, "new": 1}
    idle |= {
        "response_format": {"type": "text"},
        "typical_p": 1.0,
        "n": 1.0,
        "best_of": 1,
        "logit_bias": {},
        "model": "",
    }
    nulls = dict.fromkeys(WRONG.keys() - asking("Hi").keys())
    assert server.choice(asking("Hi") | idle) == server.choice(asking("Hi") | nulls) == server.choice(asking("Hi"))


def test_prompts_that_are_refused(server):
    for prompt in (None, "", [], [[]], [-1], [600], [1, "a", 2], 5, ["a"] * 257, "a " * 2000, "a" * (2 << 20)):
        assert server.refusal(400, COMPLETIONS, {"prompt": prompt})["param"] == "prompt"
    assert server.refusal(400, COMPLETIONS, {"prompt": "a", "suffix": "b"})["param"] == "suffix"
    assert (
        server.refusal(400, COMPLETIONS, {"prompt": "a", "n": 256, "max_tokens": 999, "logprobs": 20})["param"]
        == "logprobs"
    )


def test_bodies(server):
    text, wanted = json.dumps(asking("Grüß"), ensure_ascii=False, indent=1), server.choice(asking("Grüß"))
    for body in (text.encode("utf-8-sig"), text.replace("\n", "\r\n").encode("utf-16"), iter([text.encode()])):
        assert server.call(CHAT, body)["choices"] == [wanted]
    for body in (b"", b"[]", text[:-1].encode(), text.encode("latin-1"), b'{"model": "\\ud800"}'):
        server.refusal(400, CHAT, body)
    assert "depth" in server.refusal(413, CHAT, b"[" * 100_000)["message"]
    assert "compressed" in server.refusal(400, CHAT, b"x", {"Content-Encoding": "gzip"})["message"]


def test_paths(server):
    for path in ("/health", "/v1/health", "/models", "/v1//models/", "/v1/models?limit=1"):
        assert server.call(path)
    assert server.fetch("/health", method="HEAD").status == 200
    for path in ("/v1/responses", "/page.jsx", "/../Makefile", "/health/x"):
        assert server.refusal(404, path)["code"] == "unknown_url"
    assert server.fetch(CHAT).headers["Allow"] == "POST" and server.refusal(405, "/health", {})
    connection = server.connect()
    for body in (asking("Hi"), asking("Hi", stream=True), asking("Hi", n=0), asking("Hi")):
        connection.request("POST", CHAT, json.dumps(body))
        response = connection.getresponse()
        assert response.read() and not response.will_close
    connection.close()
