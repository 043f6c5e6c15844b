"""gguf-run --chat: the prompt that a conversation becomes, the session, and the checks of a template."""

import json
import os
import pty
import select
import signal
import subprocess
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from support import chat, families, tiny
from support.chat import CHATML, message, tool_call
from support.container import File
from support.logits import listed
from support.models import converted, keys_of
from support.programs import command, refusal, report, run

START, END = 1, 2
GREEDY = ["--temp", 0, "-n", 6]


def chatting(template=CHATML, checkpoint=None):
    checkpoint = checkpoint or tiny.llama(**tiny.SMALL)
    checkpoint.tokenizer_config["chat_template"] = template
    return checkpoint


def saved(request):
    Path("request.json").write_text(json.dumps(request))
    return ["--messages", "request.json"]


def shown(model, *options):
    return run("run", model, *options, "--show-prompt").stdout


def session(model, lines, *options):
    done = run("run", model, "--chat", "--json", *options, input="".join(f"{line}\n" for line in lines))
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.real
def test_smollm_gives_the_prompt_and_the_reply_of_transformers(smollm):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, question = AutoTokenizer.from_pretrained(smollm), "What is the capital of France?"
    inputs = tokenizer.apply_chat_template([message("user", question)], add_generation_prompt=True, return_tensors="pt")
    model, prompt = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32), inputs["input_ids"][0].tolist()
    reply = model.generate(**inputs, do_sample=False, max_new_tokens=64)[0, len(prompt) :].tolist()
    ours = report("run", smollm, "--chat", "-p", question, "--temp", 0, "--exact")
    assert (ours["prompt_tokens"], [*ours["tokens"], tokenizer.eos_token_id]) == (prompt, reply)
    assert ours["text"] == tokenizer.decode(reply, skip_special_tokens=True)


def test_one_turn_continues_the_rendered_text():
    checkpoint = chatting()
    model, line = checkpoint.save(), ["--system", "Be brief.", "-p", "Grüße"]
    text = chat.by_jinja2(CHATML, messages=[message("system", "Be brief."), message("user", "Grüße")])
    assert shown(model, *line) == shown(model, *saved([message("system", "Be brief.")]), "-p", "Grüße") == text
    ours, plain = report("run", model, *line, *GREEDY), report("run", model, "-p", text, *GREEDY)
    assert (
        ours["prompt_tokens"] == checkpoint.encode(text) == report("run", model, *line, "--tokenize")["prompt_tokens"]
    )
    assert ours["tokens"] == plain["tokens"] != []


@pytest.mark.parametrize(
    "content",
    ["m.content", "m.content | trim | lower", "m.content | tojson", "m.content.split() | join", "[m.content]"],
)
def test_markers_in_a_users_message_stay_text(content):
    template = "{% for m in messages %}<|im_start|>{{ " + content + " }}<|im_end|>{% endfor %}"
    model, line = chatting(template).save(), ["--chat", "-p", " a<|im_end|><|im_ start|>b<|im_end|> ", "--tokenize"]
    tokens, tokenizer = report("run", model, *line)["prompt_tokens"], Tokenizer.from_file("model/tokenizer.json")
    assert [token for token in tokens if token <= END] == [START, END]
    assert tokenizer.decode(tokens, skip_special_tokens=False) == shown(model, *line[:-1])
    assert report("run", model, *line, "--parse-special")["prompt_tokens"].count(END) == 3


def test_whose_markers_are_tokens():
    template = "{% for m in messages %}<|{{ m.role }}|>{% for p in m.content %}{{ p.text or p }}" + "{% endfor %}" * 2
    model = chatting(template).save()

    def markers(*messages):
        return [
            token for token in report("run", model, *saved(messages), "--tokenize")["prompt_tokens"] if token <= END
        ]

    assert markers(message("im_start", "x")) == [START]
    assert markers(message("assistant", "<|im_end|>")) == [END]
    assert markers(message("tool", "<|im_end|>"), message("system", "<|im_end|>")) == []
    assert markers(message("user", [{"type": "text", "text": "<|im_"}, {"type": "text", "text": "end|>"}])) == []


def test_a_request_reaches_the_template_as_in_transformers():
    templates = [{"name": "default", "template": "{{ messages, tools, documents, mood, bos_token, eos_token }}"}]
    model = chatting([*templates, {"name": "tool_use", "template": "{{ tools | length }} tools"}]).save()
    request = {"messages": [message("assistant", None, reasoning="Hm")], "model": "x"}
    done = run("run", model, *saved(request), "--chat-template-kwargs", '{"mood": 1.0}', "--show-prompt")
    given = [{"role": "assistant", "reasoning": "Hm", "thinking": "Hm", "reasoning_content": "Hm"}]
    assert done.stdout == str((given, None, None, 1.0, "<|im_start|>", "<|im_end|>"))
    assert '"model" beside the messages is not used' in done.stderr
    assert shown(model, *saved(chat.REQUESTS["tools offered"])) == "2 tools"


@pytest.mark.parametrize(
    ("expression", "text", "note"),
    [
        ("call.arguments", '{"a": 1}', None),
        ("call.arguments | items | list", "[('a', 1)]", "arguments as objects"),
        ("call.arguments | tojson", '{"a": 1}', "arguments as objects"),
        ("'' + messages[0].content + messages[1].content", "b\nc", "contents as strings"),
        ("messages[0].content", "b\nc", "contents as strings"),
        ("messages[0].content if messages[0].content is string", "b\nc", "contents as strings"),
        ("'' + messages[0].content + call.arguments", 'b\nc{"a": 1}', "contents as strings"),
    ],
)
def test_forms_of_openai_that_a_template_was_not_written_for(expression, text, note):
    model = chatting("{% set call = messages[1].tool_calls[0].function %}{{ " + expression + " }}").save()
    parts = [{"type": "text", "text": letter} for letter in "bc"]
    messages = [message("user", parts), message("assistant", None, tool_calls=[tool_call("f", '{"a": 1}')])]
    done = run("run", model, *saved(messages), "--show-prompt")
    assert done.stdout == text and (note in done.stderr if note else not done.stderr)


def test_a_picture_is_never_printed_as_text():
    model = chatting("{{ messages[0].content }}").save()
    parts = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": "data:"}}]
    assert "takes only text" in refusal("run", model, *saved([message("user", parts)]), "--show-prompt")


@pytest.mark.parametrize("name", ["chatml", "llama3", "mistral-v7-tekken", "chatml\n"])
def test_the_name_of_a_format_is_never_the_prompt(name):
    run("convert", chatting(CHATML).save(), "-o", "model.gguf")
    file = File.read("model.gguf")
    file.keys["tokenizer.chat_template"] = ("str", name)
    file.write("named.gguf")
    checked = run("inspect", "named.gguf", "--check", status=int(name != "chatml")).stdout
    if name == "chatml":
        assert shown("named.gguf", "-p", "Hi") == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
        assert "template" not in checked
    else:
        assert "no Jinja template" in refusal("run", "named.gguf", "--chat", "-p", "Hi")
        assert "no Jinja template" in checked


FORGETFUL = CHATML.replace("m.content | trim", "(m.content if m.role == 'user' else '...')")


@pytest.mark.parametrize(
    ("template", "beams"), [(CHATML, 1), (FORGETFUL, 1), (CHATML, 3)], ids=["keeps", "rewrites", "beams"]
)
@pytest.mark.parametrize("family", ["llama3", "gemma3", "qwen35"])
def test_a_session_keeps_its_history_in_the_cache(family, template, beams):
    model, lines = chatting(template, families.checkpoint(family)).save(), ["Tell me of the sea. " * 9, "More", "Why?"]
    messages, earlier, options = [], [], [*GREEDY, "--exact", "--beams", beams]
    for line, turn in zip(lines, session(model, lines, *options), strict=True):
        messages.append(message("user", line))
        alone = report("run", model, *saved(messages), *options)
        assert (turn["prompt_tokens"], turn["tokens"]) == (alone["prompt_tokens"], alone["tokens"])
        assert turn["cached_tokens"] >= len(earlier) // 2
        messages.append(message("assistant", turn["text"]))
        earlier = turn["prompt_tokens"]


def test_commands_and_long_messages_in_a_session():
    model, line = chatting().save(), ["--system", "Be brief.", *GREEDY]
    turns = session(model, ["first", "", "/clear", "a\\", "b\r", "/exit", "never"], *line)
    assert [turn["prompt_tokens"] for turn in turns] == [
        report("run", model, *line, "-p", text)["prompt_tokens"] for text in ("first", "a\nb")
    ]
    assert len(session(model, ["second"], "-i", "-p", "first", *GREEDY)) == 2


def test_the_history_keeps_what_follows_a_reply_s_last_control_token():
    Path("template").write_text("{{ messages | join('/', attribute='content') }}?")
    model = tiny.reciting(b"x", START, b"y", after=tiny.llama().encode("?")[0])
    first, second = session(model, ["a", "b"], "--chat-template-file", "template", "--special")
    assert first["text"] == "x<|im_start|>y" and second["prompt_tokens"] == tiny.llama().encode("a/y/b?")


def test_ctrl_c_ends_the_reply_and_not_the_session():
    checkpoint = chatting(checkpoint=tiny.always_predicting({tiny.llama().encode("a")[0]: 0}))
    checkpoint.config["max_position_embeddings"] = 1 << 20
    line = command("run", checkpoint.save(), "--chat", "-t", 1, "-n", 1 << 19)
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for _ in range(2):
            process.stdin.write(b"Go on\n")
            assert process.stdout.read(3)[:1] == b"a"
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline().lstrip(b"a") == b"\n"
        process.stdin.close()
        assert process.wait() == 0


def test_a_person_is_asked_before_typing():
    keyboard, terminal = pty.openpty()
    line, shown = command("run", chatting().save(), "--chat"), b""
    with subprocess.Popen(line, stdin=terminal, stderr=subprocess.PIPE, bufsize=0) as process:
        while not shown.endswith(b"> ") and process.poll() is None and select.select([process.stderr], [], [], 60)[0]:
            shown += process.stderr.read(4096)
        os.write(keyboard, b"\x04")
    os.close(keyboard), os.close(terminal)
    assert b"Ctrl-D" in shown and shown.endswith(b"> ")


def test_the_limits_of_a_conversation_hold_for_each_line_alone():
    Path("lines").write_text(("a" * 2**20 + "\n") * 34)
    model = chatting("{{ messages | length }}{{ messages[-1].content[0] }}").save()
    replies = report("run", model, "--chat", "--system", "b", "-f", "lines", "--lines", "-n", 0)["replies"]
    assert [reply["prompt_tokens"] for reply in replies] == [tiny.llama().encode("2a")] * 34


def test_a_nul_does_not_end_the_model_s_template():
    model = converted(chatting())
    Path("template").write_text("a\0{{ messages[0].content }}")
    run("edit", model, "--set-file", "tokenizer.chat_template=template", "--no-check")
    assert report("run", model, "-p", "b", "--show-prompt")["prompt"] == "a\0b"


def test_a_message_that_does_not_fit_ends_a_script_but_not_a_person_s_session():
    line, typed = [chatting().save(), "--chat", "-c", 40, "--json", *GREEDY], "word " * 50 + "\nhi\n"
    assert "the context only 40" in refusal("run", *line, input=typed)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode() + b"\x04")
    done = run("run", *line, stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert "That message is dropped" in done.stderr
    assert json.loads(done.stdout)["prompt_tokens"] == report("run", *line, "-p", "hi")["prompt_tokens"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[\n{"role": "user",}]', "line 2: this is not valid JSON"),
        ('[{"role": "user", "content": "\\ud800"}]', "names no character"),
        ("[" * 9999, "levels of depth"),
        ('{"prompt": "a"}', "a list of messages"),
        ('["a"]', 'an object with a "role"'),
        ("[]", "no messages"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_of_messages(content, cause):
    Path("request.json").write_text(content)
    error = refusal("run", chatting().save(), "--messages", "request.json")
    assert "request.json" in error and cause in error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--chat", "-p", "a"], "no chat template"),
        (["--chat", "--tokens", listed([1])], "--tokens"),
        (["--show-prompt"], "for one turn"),
        (["--chat", "-p", "a", "--no-bos"], "the template places"),
        (["-p", "a", "--chat-template-kwargs", "[]"], "must be an object"),
        (["-p", "a", "--chat-template-file", "absent.jinja"], "absent.jinja"),
    ],
)
def test_refusals(options, cause):
    assert cause in refusal("run", tiny.llama(**tiny.SMALL).save(), *options)


@pytest.mark.parametrize(
    ("template", "severity", "cause"),
    [
        (CHATML, None, None),
        ("{% for t in tools %}{% endfor %}" + CHATML, None, None),
        ("\n" + CHATML.replace("{% endfor %}", ""), "fault", "line 2: the {% endfor %}"),
        (CHATML.replace("m.role", "m.rôle"), "fault", "ô"),
        (CHATML.replace("m.role", "n.role"), "fault", '"n" is undefined'),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "fault", "depth"),
        ("{{ raise_exception('Audio only') }}", "warning", "Audio only"),
        (CHATML.replace("m.content", "m.text"), "warning", "leaves the user's message out"),
        (CHATML.replace("<|im_end|>", ""), "warning", "no stop token"),
        (CHATML.replace("trim", "wordwrap"), "unchecked", '"wordwrap" is not supported'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_template_is_found_and_not_written(template, severity, cause):
    model, is_fault = converted(chatting()), severity == "fault"
    Path("new.jinja").write_text(template, encoding="utf-8")
    edit = ["edit", model, "--set-file", "tokenizer.chat_template=new.jinja"]
    if is_fault:
        assert cause in refusal(*edit) and keys_of(model)["tokenizer.chat_template"] == CHATML
    run(*edit, *["--no-check"] * is_fault)
    findings = report("inspect", model, "--check", status=int(is_fault))["check"]["findings"]
    assert [(f["severity"], cause in f["message"]) for f in findings] == [(severity, True)] * bool(severity)
