"""The YAML that starts a model card. PyYAML, with which huggingface_hub reads it, is the judge."""

import pytest
import yaml
from gguf import GGUFReader

from support import tiny
from support.programs import run


def convert(matter):
    """The licence, the tags and the notes."""
    (tiny.llama(**tiny.SMALL).save() / "README.md").write_text(f"---\n{matter}\n---\n")
    notes = run("convert", "model", "-o", "out.gguf", "--quiet").stderr
    keys = {name: field.contents() for name, field in GGUFReader("out.gguf").fields.items()}
    return keys.get("general.license"), keys.get("general.tags"), notes


@pytest.mark.parametrize(
    "matter",
    [
        'license : mit\n"tags": [a, b]',
        "license: 'it''s'\ntags: [\"caf\\xe9\", \"\\U0001F917 \\\"x\\\"\", 'null']",
        "license: >\n  two\n  lines\ntags:\n- |-\n  a\n  b\n- c\n  d",
        "x: {y: &terms mit, z: &list [a, &b b]}\nlicense: *terms\ntags: *list",
        "{license: !!str mit, x: &b b, tags: [a, *b]}",
        "x:\n  license: other\ny: tags\nlicense: mit\ntags: [a]",
    ],
)
def test_every_spelling_gives_what_pyyaml_reads(matter):
    wanted = yaml.safe_load(matter)
    license, tags, notes = convert(matter)
    assert (license, tags) == (wanted["license"].rstrip("\n"), wanted["tags"])
    assert "README.md" not in notes


BOMB = "\n".join(["x0: &x0 [b, b]", *(f"x{i}: &x{i} [*x{i - 1}, *x{i - 1}]" for i in range(1, 99))])
LONG = "a" * 600_000
LEFT_OUT = {
    "null": ("tags: [a, ~, Null, '', [b]]", ["a"], "general.tags"),
    "nul": ('tags: [a, "b\\0"]', ["a"], "general.tags"),
    "no anchor": ("tags: [a, *b]", ["a"], "general.tags"),
    "in itself": ("tags: &a [a, *a]", ["a"], "general.tags"),
    "doubling aliases": (f"{BOMB}\ntags: [a, *x98]", ["a"], "general.tags"),
    "a long text again": (f"tags: [&a {LONG}{', *a' * 100_000}]", [LONG], "general.tags"),
    "not closed": ("tags: [a, b", ["a", "b"], "line 4: did not find expected"),
    "half a value": ("tags: a: b", None, "line 3: mapping values are not allowed"),
    "deep": ("tags: " + "[" * 1_000_000, None, "line 3: the nesting is too deep"),
    "many values": ("tags: [" + "a," * 600_000 + "]", None, "line 3: there are too many values"),
}


@pytest.mark.parametrize("case", LEFT_OUT)
def test_what_cannot_be_read_is_told_and_the_lines_before_are_kept(case):
    matter, wanted, note = LEFT_OUT[case]
    license, tags, notes = convert(f"license: mit\n{matter}")
    assert (license, tags) == ("mit", wanted)
    assert note in notes


def test_a_control_character_stops_no_conversion():
    assert "README.md: line 3: control characters are not allowed" in convert("license: mit\nx: \x92")[2]
