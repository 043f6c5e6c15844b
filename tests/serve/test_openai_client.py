"""OpenAI's own client, which here also checks every response against its types."""

import json

import numpy as np
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from support import answers, families
from support.chat import TOOLS, message
from support.embedders import embedded, sentence_model
from support.programs import report
from support.server import Server, talking

ASKED = [message("system", "Be brief."), message("user", "Why is the sky blue? 🙂")]
GREEDY = {"model": "model", "temperature": 0, "max_tokens": 10}


def client_of(server, key="none", strict=True):
    transport = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        http_client=transport,
        _strict_response_validation=strict,
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return talking().save(tmp_path_factory.mktemp("client") / "model")


@pytest.fixture(scope="module")
def server(model):
    with Server(model) as server:
        yield server


@pytest.fixture
def client(server):
    return client_of(server)


def by_gguf_run(model, *options):
    return report("run", model, "--temp", 0, "-n", 10, *options)


def test_models(client):
    assert [model.id for model in client.models.list()] == ["model"]
    assert client.models.retrieve("model").owned_by == "ggufkit"
    with pytest.raises(openai.NotFoundError) as caught:
        client.models.retrieve("gpt-4")
    assert caught.value.code == "model_not_found"


def test_a_chat(client, model):
    wanted = by_gguf_run(model, "--system", ASKED[0]["content"], "-p", ASKED[1]["content"], "--top-probs", 3)
    reply = client.chat.completions.create(messages=ASKED, logprobs=True, top_logprobs=3, user="me", **GREEDY)
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == (
        "assistant",
        wanted["text"],
        "length",
    )
    prompt = len(wanted["prompt_tokens"])
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (
        prompt,
        10,
        prompt + 10,
    )
    spelled = b"".join(bytes(token.bytes) for token in choice.logprobs.content).decode(errors="replace")
    assert spelled.startswith(wanted["text"])
    for ours, step in zip(choice.logprobs.content, wanted["top_probs"], strict=True):
        chances = [top["probability"] for top in [step, *step["top"]]]
        assert np.exp([top.logprob for top in [ours, *ours.top_logprobs]]) == pytest.approx(chances, rel=1e-6)


def test_a_streamed_chat_adds_up_to_the_whole(client):
    request = GREEDY | {"messages": ASKED, "n": 2, "seed": 3, "temperature": 1, "logprobs": True}
    whole = client.chat.completions.create(**request)
    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    assert len({chunk.id for chunk in chunks}) == 1 and chunks[0].id != whole.id
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    for choice in whole.choices:
        own = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert "".join(part.delta.content or "" for part in own) == choice.message.content
        assert [token for part in own if part.logprobs for token in part.logprobs.content] == choice.logprobs.content
        assert (own[0].delta.role, [part.finish_reason for part in own][-2:]) == ("assistant", [None, "length"])


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions(server, model):
    """The client's types have no null for a chunk's finish_reason or a first logprob, though OpenAI sends both."""
    client, prompts = client_of(server, strict=False), ["Once upon", "A river"]
    wanted = [by_gguf_run(model, "-p", prompt)["text"] for prompt in prompts]
    whole = client_of(server).completions.create(prompt=prompts, logprobs=2, **GREEDY)
    assert [(choice.index, choice.text) for choice in whole.choices] == list(enumerate(wanted))
    echoed = client.completions.create(prompt=prompts[0], echo=True, logprobs=2, **GREEDY).choices[0]
    parts = [
        c.choices[0] for c in client.completions.create(prompt=prompts[0], echo=True, logprobs=2, stream=True, **GREEDY)
    ]
    assert "".join(part.text for part in parts) == echoed.text == prompts[0] + wanted[0]
    for name, values in echoed.logprobs:
        assert [value for part in parts[:-1] for value in getattr(part.logprobs, name)] == values
    assert client.completions.create(model="model", prompt="A").usage.completion_tokens == 16


def test_a_round_with_tools():
    reply = answers.REPLIES["hermes-two"]
    with Server(answers.replying(reply.text)) as server:
        client, request = client_of(server), {"model": "model", "messages": ASKED, "tools": TOOLS}
        whole = client.chat.completions.create(**request).choices[0]
        with client.chat.completions.create(**request, stream=True) as stream:
            state = ChatCompletionStreamState()
            for chunk in stream:
                state.handle_chunk(chunk)
        for choice in (whole, state.get_final_completion().choices[0]):
            calls = choice.message.tool_calls
            assert tuple((call.function.name, json.loads(call.function.arguments)) for call in calls) == reply.calls
            assert (choice.finish_reason, choice.message.content) == ("tool_calls", reply.content)
        results = [message("tool", "12", tool_call_id=call.id) for call in whole.message.tool_calls]
        again = client.chat.completions.create(**request | {"messages": [*ASKED, whole.message, *results]})
        assert again.usage.prompt_tokens_details.cached_tokens > 100


def test_embeddings():
    folder, texts = sentence_model(families.checkpoint("bert")), ["A river", "The sky is blue."]
    wanted = np.array([embedded(folder, "-p", text) for text in texts], np.float32)
    with Server(folder) as server:
        for client, options in (
            (client_of(server, strict=False), {}),
            (client_of(server), {"encoding_format": "float"}),
        ):
            found = client.embeddings.create(model="model", input=texts, **options)
            np.testing.assert_array_equal(np.float32([item.embedding for item in found.data]), wanted)
        (short,) = client.embeddings.create(model="model", input=texts[0], dimensions=8, **options).data
        np.testing.assert_allclose(short.embedding, wanted[0, :8] / np.linalg.norm(wanted[0, :8]), rtol=1e-5)


def test_errors(client, model, tmp_path):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(messages=ASKED, response_format={"type": "json_object"}, stream=True, **GREEDY)
    assert caught.value.param == "response_format"
    (tmp_path / "keys").write_text("secret\n")
    with Server(model, "--api-key-file", "keys") as server:
        assert client_of(server, "secret").models.list().data
        with pytest.raises(openai.AuthenticationError):
            client_of(server, "guess").models.list()
