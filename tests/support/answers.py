"""Replies in the forms of each family, what they mean, and models that give them. The tools are chat.TOOLS."""

import re
from typing import NamedTuple

import numpy as np

from support import tiny
from support.chat import CHATML


class Reply(NamedTuple):
    text: str
    content: str | None = None
    reasoning: str | None = None
    calls: tuple = ()
    prompt_end: str = ""


OSLO, TWICE = ("weather", {"city": "Oslo"}), ("scale", {"by": 2.5})
_OSLO, _TWICE = '{"name": "weather", "arguments": {"city": "Oslo"}}', '{"name": "scale", "arguments": {"by": 2.5}}'
_TAGGED = "<tool_call>\n<function=weather>\n{}</function>\n</tool_call>"
_PARAMETERS = {"city": "12", "days": "[0, 1]", "unit": "two\nlines", "wind": "True", "note": "no JSON"}
_ANALYSIS = "<|channel|>analysis<|message|>Look it up.<|end|><|start|>assistant"


def _as_text(text):
    return Reply(text, text)


REPLIES = {
    "plain": _as_text(" Grüß dich, <b> 🙂 \n"),
    "almost-a-marker": _as_text("<thin ice> and <tool_cal"),
    "a-late-thought": _as_text("Write <think> and </think>."),
    "thought": Reply("\n<think>\nHm, 1 < 2.\n</think>\n\nYes. ", "Yes. ", "Hm, 1 < 2."),
    "empty-thought": Reply("<think>\n\n</think>\n\nYes.", "Yes."),
    "open-thought": Reply("<think>Still </thinking", "", "Still </thinking"),
    "thought-from-the-prompt": Reply("Let me see.\n</think>\n\nYes.", "Yes.", "Let me see.", prompt_end="<think>\n"),
    "mistral-thought": Reply("[THINK]Let me see.[/THINK]Yes.", "Yes.", "Let me see."),
    "gemma-thought": Reply("<|channel>thought\nLet me see.<channel|>Yes.", "Yes.", "Let me see."),
    "hermes": Reply(f"<tool_call>\n{_OSLO}\n</tool_call>", calls=(OSLO,)),
    "hermes-two": Reply(
        f"<think>Both.</think>One moment.\n<tool_call>{_OSLO}</tool_call>\n<tool_call>{_TWICE}</tool_call>\n",
        "One moment.",
        "Both.",
        (OSLO, TWICE),
    ),
    "hermes-unclosed": Reply(f"<tool_call>{_OSLO}", calls=(OSLO,)),
    "hermes-quoting-its-end": Reply(
        '<tool_call>{"arguments": {"city": "</tool_call>}"}, "name": "weather"}</tool_call>',
        calls=(("weather", {"city": "</tool_call>}"}),),
    ),
    "hermes-broken": _as_text('Well:\n<tool_call>{"name": "weather", "arguments": {"city</tool_call>'),
    "qwen-coder": Reply(
        _TAGGED.format("".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in _PARAMETERS.items())),
        calls=(("weather", _PARAMETERS | {"days": [0, 1], "wind": True}),),
    ),
    "llama": Reply('{"name": "weather", "parameters": {"city": "Oslo"}}', calls=(OSLO,)),
    "llama-tagged": Reply(f"<|python_tag|>{_OSLO}; {_TWICE}", calls=(OSLO, TWICE)),
    "other-json": _as_text(' {"name": "Ada", "parameters": {}}'),
    "mistral-list": Reply(f"[TOOL_CALLS][{_OSLO}, {_TWICE}]", calls=(OSLO, TWICE)),
    "mistral-named": Reply(
        'Sure.[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}[TOOL_CALLS]scale[CALL_ID]a1b2c3d4e[ARGS]{"by": 2.5}',
        "Sure.",
        calls=(OSLO, TWICE),
    ),
    "gpt-oss": Reply(f"{_ANALYSIS}<|channel|>final<|message|>It rains.", "It rains.", "Look it up."),
    "gpt-oss-call": Reply(
        _ANALYSIS + '<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}',
        reasoning="Look it up.",
        calls=(OSLO,),
    ),
    "gpt-oss-call-first": Reply(' to=functions.scale<|channel|>commentary json<|message|>{"by":2.5}', calls=(TWICE,)),
}
MARKER = re.compile(r"(</?think>|</?tool_call>|<\|\w+\|?>|<channel\|>|\[/?[A-Z_]+\])")
SHOWING_TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}" + CHATML


def _pieces(text, taken):
    """No two are alike. A marker is one piece where it first comes, and the rest is cut anywhere."""
    pieces, piece = [], ""
    for part in MARKER.split(text):
        is_whole = MARKER.fullmatch(part) and part not in pieces
        if is_whole and piece:
            pieces[-1:], piece = ["".join(pieces[-1:]) + piece], ""
        for unit in [part] if is_whole else part:
            piece += unit
            if len(piece) > 2 and piece not in pieces and piece not in taken:
                pieces, piece = [*pieces, piece], ""
    return [*pieces[:-1], pieces[-1] + piece]


def replying(text, prompt_end="", name="model"):
    """A model that gives this reply to any chat. Markers are control tokens."""
    width = 128
    checkpoint = tiny.llama(hidden_size=width, intermediate_size=32, num_hidden_layers=1, max_position_embeddings=4096)
    pieces = _pieces(text, checkpoint.tokenizer["model"]["vocab"])
    ids = range(tiny.VOCABULARY, tiny.VOCABULARY + len(pieces))
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    unsaid = ["<|return|>", "<|call|>"]  # With these, <|end|> does not stop a reply.
    for token, piece in enumerate(pieces + unsaid, ids.start):
        is_marker = bool(MARKER.fullmatch(piece))
        checkpoint.tokenizer["added_tokens"].append({"id": token, "content": piece, "special": is_marker} | flags)
    for tensor, values in checkpoint.tensors.items():
        values[:] = -0.0 if "proj" in tensor else 1
    places = np.eye(width, dtype=np.float32)
    head = np.full((ids.stop + len(unsaid), width), -0.0, np.float32)
    head[[*ids, 2]] = 20 * places[: len(ids) + 1]
    checkpoint.tensors["lm_head.weight"] = head
    checkpoint.tensors["model.embed_tokens.weight"] = places[
        [0] * ids.start + [*range(1, len(ids) + 1)] + [0] * len(unsaid)
    ]
    checkpoint.config["vocab_size"] = len(head)
    checkpoint.tokenizer_config["chat_template"] = SHOWING_TOOLS + "{{ " + repr(prompt_end) + " }}"
    return checkpoint.save(name)
