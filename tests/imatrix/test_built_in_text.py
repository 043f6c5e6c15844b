"""The built-in calibration text: its conversations, how much of it a job takes, and the text of version 0.1.0."""

import json
import shutil
from pathlib import Path

import pytest

from kept.write import stop_midway
from support import tiny
from support.container import File
from support.programs import ROOT, command, report, run

TEXTS = ROOT / "imatrix/texts"
OLD_TEXT = ["-f", TEXTS / "calibration.txt"]
RECORDS = (TEXTS / "chats.jsonl").read_text("utf-8").splitlines()
CHATS = [json.loads(record)["messages"] for record in RECORDS]
SHORT = ["-c", 32, "--chunks", 2]
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
CALLS = "{% for m in messages if m.tool_calls %}{{ m.tool_calls[0].function.name }}{% endfor %}"


def save(template=None, name="model", layers=1):
    checkpoint = tiny.llama(**tiny.SMALL, num_hidden_layers=layers, max_position_embeddings=512)
    if template:
        checkpoint.tokenizer_config["chat_template"] = template
    return checkpoint.save(name)


def statistics(model, *options):
    run("imatrix", model, *SHORT, "--force", *options)
    return File.read("imatrix.gguf").tensors


def recorded(path):
    prefix = "ggufkit.calibration."
    return {key.removeprefix(prefix): value for key, (_, value) in File.read(path).keys.items() if prefix in key}


def calibration(model, *options):
    run("quantize", model, "out.gguf", "Q8_0", "--calibrate", "--force", *options)
    return recorded("out.gguf")


def bytes_of_chats(model):
    passages = sum((TEXTS / name).stat().st_size for name in ("calibration.txt", "passages.txt"))
    return calibration(model, *SHORT)["text_bytes"] - passages


def turn(role, content):
    return f"<|im_start|>{role}\n{content}<|im_end|>"


def labelled(role, content):
    return f"{role.title()}: {content}\n\n"


def plainly(chat, form):
    turns = [(m["role"], m["content"]) for m in chat if m["role"] != "tool" and "tool_calls" not in m]
    if turns[0][0] == "system":
        turns[:2] = [("user", f"{turns[0][1]}\n\n{turns[1][1]}")]
    return "".join(form(*each) for each in turns)


def whole(chat):
    calls = [m["tool_calls"][0]["function"]["name"] for m in chat if "tool_calls" in m]
    return "".join(calls + [turn(m["role"], m["content"]) for m in chat])


def size(texts):
    return len("".join(texts).encode())


def has(chat, role):
    return any(m["role"] == role for m in chat)


def test_it_begins_with_a_chat_whose_markers_are_tokens():
    model = save(TURNS)
    Path("first.txt").write_text(whole(CHATS[0]))
    own = statistics(model)
    assert own == statistics(model, "-f", "first.txt", "--parse-special")
    assert own != statistics(model, "-f", "first.txt")


def test_it_begins_with_one_bos():
    adding = ["--set", "tokenizer.ggml.add_bos_token=bool:true"]
    run("convert", save("{{ bos_token }}" + TURNS), "-o", "model.gguf", *adding)
    Path("first.txt").write_text(whole(CHATS[0]))
    assert statistics("model.gguf") == statistics("model.gguf", "-f", "first.txt", "--parse-special")


@pytest.mark.parametrize("template", [None, "{{ raise_exception('no') }}", "{{ bos_token }}"])
def test_a_model_with_no_usable_template_gets_plain_dialogue(template):
    run("convert", save(), "-o", "model.gguf")
    model = File.read("model.gguf")
    if template:
        model.keys["tokenizer.chat_template"] = ("str", template)
    model.write("given.gguf")
    Path("first.txt").write_text(plainly(CHATS[0], labelled))
    assert statistics("given.gguf") == statistics("given.gguf", "-f", "first.txt")
    assert "note" not in run("imatrix", "given.gguf", *SHORT, "--force").stderr


@pytest.mark.parametrize(
    ("start", "role"),
    [
        (CALLS, None),
        ("", "tool"),
        (CALLS + "{{ raise_exception('no tools') if tools }}", "tool"),
        (CALLS + "{{ raise_exception('no system') if messages[0].role == 'system' }}", "system"),
    ],
    ids=["takes-all", "ignores-calls", "refuses-tools", "refuses-system"],
)
def test_only_what_a_template_cannot_take_is_made_plainer(start, role):
    wanted = size(plainly(chat, turn) if has(chat, role) else whole(chat) for chat in CHATS)
    assert bytes_of_chats(save(start + TURNS)) == wanted


@pytest.mark.parametrize(
    ("start", "form"), [("{{ messages[-1].thinking }}", "{}"), ("{# <think> #}", "<think>\n{}\n</think>\n")]
)
def test_reasoning_is_shown(start, form):
    thoughts = [form.format(chat[-1]["reasoning_content"]) for chat in CHATS if "reasoning_content" in chat[-1]]
    assert thoughts and bytes_of_chats(save(start + CALLS + TURNS)) == size([*thoughts, *map(whole, CHATS)])


def test_a_long_preamble_does_not_crowd_out_the_text():
    assert size(RECORDS) < bytes_of_chats(save("Be helpful. " * 400 + TURNS)) < 2.2 * size(RECORDS)


def test_it_is_the_same_on_any_date():
    dated, fixed = save("{{ strftime_now('%F') }}" + TURNS), save("2024-07-26" + TURNS, "fixed")
    assert calibration(dated, *SHORT) == calibration(fixed, *SHORT)


def test_how_much_a_job_takes():
    model = save()
    everything = report("imatrix", model, "-c", 64, "--chunks", -1)["chunks"]
    assert report("imatrix", model, "-c", 64, "--force")["chunks"] == 32768 // 64
    wanted = {("--effort", "fast"): 4096 // 64, (): 40960 // 64, ("--effort", "best"): everything}
    for options, chunks in (wanted | {("--chunks", 1100): 1100}).items():
        assert calibration(model, "-c", 64, *options)["chunk_count"] == chunks


@pytest.mark.statistical
def test_a_wide_model_takes_more():
    model = tiny.llama(**tiny.SMALL | {"intermediate_size": 5632}, num_hidden_layers=1).save()
    assert calibration(model)["chunk_count"] == 8 * 5632 // 512


# Version 0.1.0 took its built-in text as this one takes that file.
@pytest.mark.parametrize("folding", [[], ["--fold"]])
def test_an_old_work_file_goes_on_with_the_old_text(folding):
    job, work = [save(TURNS, layers=3), "out.gguf", "Q4_0", *SHORT, "--calibrate"], Path("out.gguf.resume")
    stop_midway(command("quantize", *job, *OLD_TEXT, *folding, "--resume"), Path("out.gguf"))
    work.write_bytes(b"GGKRESU2" + work.read_bytes()[8:24] + work.read_bytes()[32:])
    assert "going on after layer" in run("quantize", *job, "--resume").stderr
    resumed = shutil.move("out.gguf", "resumed.gguf")
    run("quantize", *job, *OLD_TEXT, *folding)
    assert Path(resumed).read_bytes() == Path("out.gguf").read_bytes()


def test_an_old_imatrix_in_parts_goes_on_with_the_old_text():
    job = ["imatrix", save(TURNS), *SHORT]
    for name, shard, text in [("set", "1/2", OLD_TEXT), ("set", "2/2", []), ("old", "2/2", OLD_TEXT)]:
        run(*job, "-o", f"{name}.gguf", "--shard", shard, *text)
    assert File.read("set-00002-of-00002.gguf").tensors == File.read("old-00002-of-00002.gguf").tensors


def test_a_release_keeps_its_tensors_when_the_template_changes():
    job = ["-o", "release", *SHORT, "--verify-chunks", 1, "--mixes", "Q4_0"]
    made = []
    for template in (TURNS, "Mended. " + TURNS):
        shutil.rmtree("model", ignore_errors=True)
        run("release", save(template), *job, status=None)
        made.append(File.read(next(Path("release").glob("*Q4_0.gguf"))))
        assert made[-1].keys["tokenizer.chat_template"][1] == template
    assert made[0].tensors == made[1].tensors
