"""Reasoning and tool calls in a reply, and markers in a request."""

import json
import re

import pytest

from support import tiny
from support.answers import REPLIES, replying
from support.chat import CHATML, TOOLS, message, tool_call
from support.server import CHAT, Server, asking, talking, text_of

REQUEST = asking("Weather?", tools=TOOLS, max_tokens=200)
EVERYTHING = (
    "{{ tools | tojson }}{{ documents | tojson }}{{ extra }}{{ reasoning_effort }}{% for m in messages %}"
    "{{ '<|im_start|>' + m.role }}{{ m.name }}{{ m.tool_call_id }}{{ m.reasoning_content }}{{ m.content + '' }}"
    "{% for call in m.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}"
    "{{ '<|im_end|>' }}{% endfor %}"
)


def calls_in(parts):
    calls = [call for part in parts for call in part.get("tool_calls", [])]
    assert len({call["id"] for call in calls if re.fullmatch("[0-9A-Za-z]{9}", call["id"])}) == len(calls)
    return tuple((call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls)


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_the_forms(reply):
    with Server(replying(reply.text, reply.prompt_end)) as server:
        whole, chunks = server.choice(REQUEST), [event["choices"][0] for event in server.stream(REQUEST)]
    found, deltas = whole["message"], [chunk["delta"] for chunk in chunks]
    assert (found["content"], found.get("reasoning_content")) == (reply.content, reply.reasoning)
    assert "".join(map(text_of, chunks)) == (reply.content or "")
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == (reply.reasoning or "")
    assert calls_in([found]) == calls_in(deltas) == reply.calls
    assert whole["finish_reason"] == chunks[-1]["finish_reason"] == ("tool_calls" if reply.calls else "stop")


def test_choices_about_tools():
    reply = REPLIES["hermes-two"]
    with Server(replying(reply.text)) as server:
        assert calls_in([server.choice(REQUEST | {"parallel_tool_calls": False})["message"]]) == reply.calls[:1]
        without = server.choice(REQUEST | {"tool_choice": "none"})
        assert without == server.choice(REQUEST | {"tools": []}) and '"Oslo"' in text_of(without)
        cut = server.choice(REQUEST | {"max_tokens": 15})
        assert cut["finish_reason"] == "length" and "tool_calls" not in cut["message"]


def rendered(server, **request):
    """The prompt's count of tokens."""
    return server.call(CHAT, {"max_tokens": 0} | request)["usage"]["prompt_tokens"]


@pytest.mark.parametrize("is_escaped", [False, True])
def test_a_marker_stays_text_wherever_a_client_puts_it(is_escaped):
    """A marker that is one letter off has as many tokens. As a control token it would be one."""

    def count(marker):
        tool = {"type": "function", "function": {"name": "f", "parameters": {"type": marker, marker: marker}}}
        escaped = "".join(f"\\u{ord(letter):04x}" for letter in marker)
        call = tool_call(marker, f'{{"a": "{escaped}"}}')
        messages = [
            message("system", marker),
            message("user", [{"type": "text", "text": marker}], name=marker),
            message("assistant", marker, reasoning_content=marker, tool_calls=[call]),
            message("tool", marker, tool_call_id=marker),
        ]
        request = {"messages": messages, "tools": [tool], "documents": [{"text": marker}], "max_tokens": 0}
        body = json.dumps(request | {"chat_template_kwargs": {"extra": marker}, "reasoning_effort": marker})
        return server.call(CHAT, (body.replace(marker, escaped) if is_escaped else body).encode())["usage"]

    checkpoint = talking(template=EVERYTHING)
    checkpoint.tokenizer["model"]["merges"] = []
    with Server(checkpoint.save()) as server:
        assert count(tiny.MARKERS[2])["prompt_tokens"] == count("<|im_enq|>")["prompt_tokens"] > 15 * 10
        plain = rendered(server, messages=[message("user", "")])
        assert plain == len("nullnull") + len("user") + 2
        for role in ("user<|im_end|>", "", 5):
            assert server.refusal(400, CHAT, {"messages": [message(role, "Hi")]})["param"] == "messages"


def test_what_a_template_does_not_take(tmp_path):
    picky = "{{ raise_exception('No system.') if messages[0].role == 'system' }}{{ 'x' if enable_thinking is false }}"
    with Server(talking(template=picky + CHATML).save()) as server:
        for role in ("system", "developer"):
            assert "No system." in server.refusal(400, CHAT, {"messages": [message(role, "Hi")]})["message"]
        assert server.refusal(400, CHAT, REQUEST)["param"] == "tools"
        assert server.refusal(400, CHAT, asking("Hi", reasoning_effort="high"))["param"] == "reasoning_effort"
        assert rendered(server, **asking("Hi", reasoning_effort="none")) == rendered(server, **asking("Hi")) + 1
    base = tiny.llama(**tiny.SMALL).save("base")
    with Server(base) as server:
        assert "--chat-template-file" in server.refusal(400, CHAT, asking("Hi"))["message"]
    (tmp_path / "template").write_text(CHATML, "utf-16")
    with Server(base, "--chat-template-file", "template") as server:
        assert server.choice(asking("Hi"))["message"]["role"] == "assistant"
