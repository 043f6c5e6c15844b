"""Chat templates as jinja2 renders them when it is set up as in transformers, and conversations to give them."""

import json
from datetime import datetime

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from support import tiny

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content | trim + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


class _Generation(Extension):
    tags = {"generation"}

    def parse(self, parser):
        line = next(parser.stream).lineno
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return nodes.CallBlock(self.call_method("_text"), [], [], body).set_lineno(line)

    def _text(self, caller):
        return caller()


def _raise(message):
    raise TemplateError(message)


def _to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def by_jinja2(template, **variables):
    """With the special tokens of a tiny checkpoint."""
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
    jinja.filters["tojson"] = _to_json
    jinja.globals |= {"raise_exception": _raise, "strftime_now": lambda form: datetime.now().strftime(form)}
    usual = {"tools": None, "documents": None, "add_generation_prompt": True}
    tokens = {"bos_token": tiny.MARKERS[1], "eos_token": tiny.MARKERS[2]}
    return jinja.from_string(template).render(usual | tokens | variables)


def message(role, content, **more):
    return {"role": role, "content": content} | more


def tool_call(name, arguments, number=1):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def _tool(name, description, required, **properties):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [
    _tool(
        "weather",
        'Today\'s weather <anywhere> & "how" it feels',
        ["city"],
        city={"type": "string", "description": "A city, such as Zürich"},
        unit={"type": "string", "description": "Of temperature", "enum": ["°C", "°F"], "default": "°C"},
        days={"type": "array", "description": "Days from now", "items": {"type": "integer"}},
    ),
    _tool("scale", "Multiplies.", ["by"], by={"type": "number", "description": "A factor", "minimum": 1.0}),
]
_CALLS = [
    tool_call("weather", {"city": "東京\n'Tōkyō'", "days": [0, 1], "extra": {"wind": True, "rain": None}}),
    tool_call("scale", {"by": 2.0}, 2),
]
_ASKED = [message("user", "Weather in Tokyo?")]
_RESULTS = [
    message("tool", '{"degrees": 21.5}', name="weather", tool_call_id="call00001"),
    message("tool", "43", name="scale", tool_call_id="call00002"),
]
_TURNS = [message("user", " Hello\n"), message("assistant", "Grüß dich! 🙂 "), message("user", "What is 2 < 3?")]
_THOUGHT = [_TURNS[0], message("assistant", "<think>\nA greeting.\n</think>\n\nHi."), _TURNS[2]]
REQUESTS = {
    "one turn": {"messages": _ASKED},
    "system": {"messages": [message("system", "Be brief."), *_ASKED]},
    "turns": {"messages": _TURNS},
    "finished": {"messages": _TURNS[:2], "add_generation_prompt": False},
    "thinking": {"messages": _THOUGHT, "chat_template_kwargs": {"enable_thinking": True}},
    "no thinking": {"messages": _THOUGHT, "chat_template_kwargs": {"enable_thinking": False}},
    "tools offered": {"messages": [message("system", "Use tools."), *_ASKED], "tools": TOOLS},
    "tool call": {"messages": [*_ASKED, message("assistant", "", tool_calls=_CALLS[:1]), _RESULTS[0]], "tools": TOOLS},
    "two tool calls": {
        "messages": [*_ASKED, message("assistant", "One moment.", tool_calls=_CALLS), *_RESULTS, *_TURNS[1:]],
        "tools": TOOLS,
    },
}


def variables_of(request):
    return {name: value for name, value in request.items() if name != "chat_template_kwargs"} | request.get(
        "chat_template_kwargs", {}
    )
