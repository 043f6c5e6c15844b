"""Names from files and command lines stay text in all that the programs print, into a pipe or on a terminal."""

import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.container import File, Tensor
from support.faults import write_inputs
from support.programs import command, run

ODD = "\x1b[31m\x07\x9b\u202e\u200f\u2028\r\nFORGED`|<b>$(x)"
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200f\u2028\u202e]|^FORGED", re.M)
TEXT = "-f text@ -c 16 --chunks 2"
# @ stands for the odd text.
JOBS = [
    "convert folder@ -o out@",
    "convert odd@ -o out@ --split-max-size 10K",
    "convert model@ --to-hf -o hf@",
    "convert folder@ --lora lora@ -o out@",
    "quantize odd@ out@ Q8_0 --save-plan plan@",
    "quantize odd@ Q8_0 --dry-run",
    f"quantize model@ out@ Q4_0 {TEXT} --calibrate",
    "quantize model@ out@ Q4_0 --shard 1/2",
    f"imatrix model@ {TEXT} -o out@",
    f"perplexity model@ {TEXT} --reference model.gguf --worst 2 --markdown",
    f"perplexity model@ q4.gguf {TEXT}",
    "run model@ -p ab -n 0",
    "inspect odd@",
    "inspect odd@ --keys --tensors --stats --hash --check --html page@",
    "inspect odd@ --get tokenizer.ggml.tokens",
    "inspect odd@ --manifest manifest@",
    "inspect stranger@",
    "inspect stranger@ --check",
    "diff odd@ model@ --tensors --html page@",
    "edit odd@ --set new@=@ --remove key@ -o out@",
]


def write_odd_inputs():
    write_inputs()
    for name in ("folder", "lora", "text.txt"):
        os.rename(name, Path(name).stem + ODD)
    shutil.copy("model.gguf", "model" + ODD)
    model = File.read("model.gguf")
    model.keys |= {"general.name": ("str", ODD), "key" + ODD: ("str", [ODD])}
    model.keys["tokenizer.ggml.tokens"][1][1] = ODD
    model.tensors[ODD] = Tensor((32, 2), bytes(256))
    model.write("odd" + ODD)
    model.keys |= {"general.architecture": ("str", ODD), "tokenizer.ggml.pre": ("str", ODD)}
    model.keys |= {f"{ODD}.block_count": ("f32", 1), f"{ODD}.expert_used_count": ("u32", 1)}
    model.keys |= {f"tokenizer.ggml.{ODD}_token_id": ("i64", 999), f"tokenizer.chat_template.{ODD}": ("str", "{%")}
    model.keys["nested" + ODD] = ("array", [("u8", [1])])
    model.write("stranger" + ODD)
    Path("manifest" + ODD).write_text(run("inspect", "model.gguf", "--hash").stdout.replace("norm", "\x1b"))


def printed(*line):
    """Without the translation of line ends that run() has."""
    done = subprocess.run(command(*line), capture_output=True, stdin=subprocess.DEVNULL)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("style", [[], ["--json"]], ids=["text", "json"])
def test_no_program_prints_a_control_character(style):
    write_odd_inputs()
    for job in JOBS:
        line = [word.replace("@", ODD) for word in job.split() if not (style and word == "--markdown")]
        status, output, messages = printed(*line, *style, "--force")
        assert status < 2 and not RAW.search(output + messages), (job, output, messages)
        assert not style or json.loads(output)
        status, output, messages = printed(line[0], "absent" + ODD, *line[2:], *style)
        assert status == 2 and "FORGED" in messages and not RAW.search(output + messages), job
    for name in ("plan", "page"):
        assert not RAW.search(Path(name + ODD).read_bytes().decode())
    assert "<b>$" not in Path("page" + ODD).read_text()


def test_a_suggested_command_holds_no_name_that_a_shell_would_act_on():
    write_odd_inputs()
    findings = run("inspect", "stranger" + ODD, "--check", status=1).stdout
    commands = re.findall("run (gguf-edit .*)", findings)
    assert len(commands) >= 5 and not [line for line in commands if "$(" in line]


@pytest.mark.parametrize("name", ["a`b", "`a``", "a|b", "a\\|b`|", " <b>*a*_ ", "a\n| b |"])
def test_a_name_is_one_cell_of_a_markdown_table(name):
    from markdown_it import MarkdownIt

    write_inputs()
    os.rename("q4.gguf", name)
    table = run("perplexity", name, "model.gguf", "-f", "text.txt", "-c", 16, "--chunks", 1, "--markdown").stdout
    tokens = MarkdownIt().enable("table").parse(table)
    cells = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "td_open"]
    shown = name.replace("\n", "\\n").replace("\\|", "\\\\x7c")
    assert [(part.type, part.content) for part in cells[0]] == [("code_inline", shown)]
    assert cells[1][0].content.endswith(" kB")


def on_terminal(*line):
    ours, theirs = pty.openpty()
    subprocess.run(command(*line), stdout=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    return shown.replace("\r\n", "\n")


def test_text_that_was_asked_for_is_exact_in_a_pipe_and_escaped_on_a_terminal():
    write_inputs()
    run("edit", "model.gguf", "--set", "tokenizer.chat_template={{ messages[0].content }}\x1b[2J\nb")
    for options in (["inspect", "--get", "tokenizer.chat_template"], ["run", "--chat", "-p", "a", "--show-prompt"]):
        line = [options[0], "model.gguf", *options[1:]]
        assert printed(*line)[1][-6:] == "\x1b[2J\nb"
        assert on_terminal(*line).rstrip().endswith("\\x1b[2J\nb")
