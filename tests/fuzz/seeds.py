"""Writes small, sound inputs for each fuzz target, into FOLDER/TARGET/.

cd tests && "$(../scripts/judges)/python" -m fuzz.seeds FOLDER [TARGET]...
"""

import base64
import gzip
import json
import pickle
import re
import struct
import sys
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES

from run import test_jinja
from support import answers, chat, container, families, picture_files, stored, torch_file, vocabularies
from support.programs import ROOT, report, run

Seeds = dict[str, bytes]
MARK = b"\n@@"
TEXT = "ab abb  <s> a\u0301É 中 2048's <x>\r\n<|im_end|>a, b\0\U0001f600".encode()


def _files(start: bytes, files: dict[str, Any]) -> bytes:
    """Whatever is no text is written as JSON."""
    texts = {n: c if isinstance(c, str) else json.dumps(c, separators=(",", ":")) for n, c in files.items()}
    return MARK.join([start, *(f"{name}\n{text}".encode() for name, text in texts.items())])


def gguf() -> Seeds:
    values = {"str": "text", "f32": 0.5, "f64": 1e300}
    kinds = {kind: (kind, values.get(kind, 1)) for kind in container.KINDS if kind != "array"}
    arrays = {f"{kind}s": (kind, [value, value]) for kind, value in kinds.values()}
    nested = {"nested": ("array", [("u8", [1]), ("array", [("str", ["a"])])]), "general.alignment": ("u32", 8)}
    seeds = {"keys": container.File(kinds | arrays | nested, {"a": container.Tensor((1,), bytes(4))}, version=2)}
    for kind, (block, size) in GGML_QUANT_SIZES.items():
        seeds[kind.name] = container.File({}, {"blk.0.attn_q.weight": container.Tensor((block, 1), bytes(size), kind)})
    seeds = {name: file for name, file in seeds.items() if name not in ("Q8_1", "Q8_K")}
    model = container.llama()
    model.keys |= {"llama.embedding_length": ("u32", 4), "llama.feed_forward_length": ("u32", 4)}
    model.keys |= {"tokenizer.ggml.tokens": ("str", ["a", "b", "ab", "<|im_end|>"])}
    model.keys |= {"tokenizer.ggml.token_type": ("i32", [1, 1, 1, 3]), "tokenizer.chat_template": ("str", "{{ a }}")}
    model.keys |= {"tokenizer.ggml.bos_token_id": ("u32", 3), "tokenizer.ggml.eos_token_id": ("u32", 3)}
    for name, tensor in model.tensors.items():
        model.tensors[name] = container.Tensor.of(np.ones([4] * len(tensor.shape), np.float16))
    sizes = {"expert_count": 4, "expert_used_count": 2, "attention.sliding_window": 8, "ssm.state_size": 4}
    sizes |= {"ssm.conv_kernel": 4, "ssm.inner_size": 8, "full_attention_interval": 2, "attention.shared_kv_layers": 1}
    hybrid = {f"llama.{name}": ("u32", size) for name, size in sizes.items()}
    hybrid |= {"llama.block_count": ("u32", 2), "llama.attention.head_count_kv": ("i32", [0, 1])}
    adapter = {"general.type": ("str", "adapter"), "general.architecture": ("str", "llama")}
    split = {"split.no": ("u16", 0), "split.count": ("u16", 1), "split.tensors.count": ("i32", 0)}
    seeds |= {"model": model, "hybrid": container.File(model.keys | hybrid), "split": container.File(split)}
    seeds["adapter"] = container.File(adapter, {"a.lora_a": model.tensors["output_norm.weight"]})
    return {name: file.encode() for name, file in seeds.items()} | {"imatrix": imatrix()["gguf"]}


def imatrix() -> Seeds:
    keys = {"general.type": ("str", "imatrix"), "imatrix.datasets": ("str", ["a.txt"])}
    keys |= {"imatrix.chunk_count": ("u32", 2), "imatrix.chunk_size": ("u32", 64)}
    shapes = {"a.in_sum2": (1, 4), "a.counts": (1, 1), "b.in_sum2": (2, 3), "b.counts": (2, 1)}
    tensors = {name: container.Tensor.of(np.ones(shape, np.float32)) for name, shape in shapes.items()}
    new = container.File(keys, tensors).encode()
    old = struct.pack("<ii1sii4fi1sii6f", 2, 1, b"a", 2, 4, *range(4), 1, b"b", 2, 6, *range(6))
    job = [ROOT / "tests/kept/model", "-f", ROOT / "tests/kept/text.txt", "-c", 16, "--chunks", 2]
    parts = MARK.join(Path(report("imatrix", *job, "--shard", f"{k}/2")["output"]).read_bytes() for k in (1, 2))
    dat = old + struct.pack("<ii5s", 2, 5, b"a.txt")
    return {"gguf": new, "oldest": old, "dat": dat, "both": new + MARK + old, "parts": parts}


def safetensors() -> Seeds:
    seeds = {}
    for bits, kinds in {8: "F8_E4M3 F8_E5M2 F8_E8M0 BOOL U8 I8", 16: "F16 BF16 I16", 32: "F32 I32", 64: "F64"}.items():
        for kind in kinds.split():
            shapes = {"a.weight": (2, 3), "empty": (0,), "scalar": ()}
            stored.save_file({n: stored.Bits(kind, np.ones(s, f"uint{bits}")) for n, s in shapes.items()}, "seed")
            seeds[kind] = Path("seed").read_bytes()
    header = rb'{"__metadata__":{"a":NaN,"a":-Infinity},"\u0000\ud83d\ude00\ud800":'
    header += b'{"dtype":"F4","shape":[2e0],"data_offsets":[0,1]}} '
    return seeds | {"spellings": struct.pack("<Q", len(header)) + header + b"\0"}


def _old_torch_file(root: Any, records: dict[str, bytes], protocol: int) -> bytes:
    storages = {name.removeprefix("data/"): content for name, content in records.items() if "/" in name}
    start = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
    data = b"".join(struct.pack("<q", len(content) // 4) + content for content in storages.values())
    return start + torch_file.pickled(root, protocol) + pickle.dumps(list(storages), 2) + data


def _without_sums(archive: bytes) -> bytes:
    """As PyTorch may write it. A changed record would otherwise fail its CRC before it is parsed."""
    first, *entries = archive.split(b"PK\1\2")
    return b"PK\1\2".join([first, *(entry[:12] + bytes(4) + entry[16:] for entry in entries)])


def _as_zip64(archive: bytes) -> bytes:
    count, size, offset = struct.unpack("<HII", archive[-12:-2])
    end = struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, offset)
    return archive[:-22] + end + struct.pack("<4sIQI", b"PK\6\7", 0, len(archive) - 22, 1) + archive[-22:]


def torch() -> Seeds:
    matrix = np.ones((4, 6), np.float32)
    root, records = torch_file.describe({"a": matrix, "b": matrix.T, "c": matrix[1:, ::2]})
    root["a"] = torch_file.Call(torch_file.Global("torch._utils", "_rebuild_parameter"), [root["a"], True, None])
    root["b"].function = torch_file.Global("torch._utils", "_rebuild_tensor_v3")
    root["b"].arguments += [torch_file.Global("torch", "bfloat16"), {}]
    ordered = torch_file.Call(torch_file.Global("collections", "OrderedDict"), [[list(pair) for pair in root.items()]])
    plain = _without_sums(torch_file.write("seed", root, records).read_bytes())
    return {
        "stored": plain,
        "zip64": _as_zip64(plain),
        "deflated": torch_file.write("seed", root, records, zipfile.ZIP_DEFLATED, 4, b"comment").read_bytes(),
        "old": _old_torch_file(root, records, 2),
        "old-protocol-4": _old_torch_file(root, records, 4),
        "python-2": _old_torch_file(ordered, records, 2),
    }


def _message(*fields: tuple[int, int | float | str | bytes]) -> bytes:
    """Protobuf, from pairs of a number and a value."""

    def varint(number: int) -> bytes:
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    def field(number: int, value: int | float | str | bytes) -> bytes:
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        if isinstance(value, float):
            return varint(number << 3 | 5) + struct.pack("<f", value)
        content = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(content)) + content

    return b"".join(field(*pair) for pair in fields)


SETTINGS = {
    "tokenizer_config.json": {
        "added_tokens_decoder": {"40": {"content": "<|im_end|>", "special": True, "rstrip": True}},
        "eos_token": {"content": "<|im_end|>"},
        "add_eos_token": True,
        "legacy": False,
        "additional_special_tokens": ["<x>"],
        "chat_template": [{"name": "default", "template": "{{ '<|im_end|>' }}"}, {"name": "rag", "template": "a"}],
    },
    "special_tokens_map.json": {"pad_token": "a"},
    "added_tokens.json": {"<y>": 41},
    "generation_config.json": {"eos_token_id": [2, 40]},
    "config.json": {"vocab_size": 44, "model_type": "qwen2", "bos_token_id": 1},
}


def sentencepiece() -> Seeds:
    kinds = {"<unk>": 2, "<s>": 3, "</s>": 3, "<x>": 4, "▁▁": 4, "<0x0A>": 6, "<0xE4>": 6, "bb": 5}
    kinds |= dict.fromkeys(["ab", "▁ab", "▁", "a", "b", "\0"], 1)
    pieces = [(1, _message((1, text), (2, float(-i)), (3, kinds[text]))) for i, text in enumerate(kinds)]
    trainer = (2, _message((3, 2), (46, "<s>")))
    plain = _message(*pieces, trainer, (3, _message((1, "identity"), (3, 1), (4, 0)))) + MARK + TEXT
    mapping = _message(*pieces, trainer, (3, _message((1, "nmt_nfkc"), (2, "map"), (3, 0)))) + MARK + TEXT
    scored = _message(*pieces, (2, _message((3, 1))), (3, _message((2, _character_map())))) + MARK + TEXT
    seeds = {"plain": plain, "mapping": mapping, "settings": _files(plain, SETTINGS), "unigram": scored}
    classes = ("XLMRobertaTokenizer", "T5Tokenizer")
    return seeds | {name: _files(scored, {"tokenizer_config.json": {"tokenizer_class": name}}) for name in classes}


def _character_map() -> bytes:
    """In one block of units, with the rules b to a, ba to a space, and é to nothing."""
    units = [0] * 256
    for index, byte, base, place in [(98, 98, 1, 0), (1 ^ 97, 97, 2, 2), (195, 195, 3, None), (3 ^ 169, 169, 4, 1)]:
        units[index] = (index ^ base) << 10 | (place is not None) << 8 | byte
        units[base] = 1 << 31 | (place or 0)
    return struct.pack("<257I", 1024, *units) + b"a\0 \0"


def unigram() -> Seeds:
    tokens = "40<x>\n30</s>\n20<unk>\n11▁\n12a\n13ab\n12▁ab\n11aaa\n60<0x0A>".encode()
    steps = [b"1", b">map_clusters", b"<map strip_start squeeze_to_mark strip_end", b"0nfkc trim squeeze prefix"]
    return {str(i): MARK.join([TEXT, step, tokens, _character_map()]) for i, step in enumerate(steps)}


def _tokenizer_json(tokens: str, model: dict[str, Any], **steps: Any) -> dict[str, Any]:
    vocabulary = {token: i for i, token in enumerate(["<unk>", "<s>", "</s>", *tokens.split()])}
    added = [{"id": 1, "content": "<s>", "special": True}]
    added += [{"id": len(vocabulary), "content": "<x>", "lstrip": True, "normalized": True, "single_word": True}]
    return {"tokenizer.json": {"added_tokens": added, **steps, "model": model | {"vocab": vocabulary}}}


def _byte_level(*before: dict[str, Any], **steps: Any) -> dict[str, Any]:
    last = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    splitting = {"type": "Sequence", "pretokenizers": [*before, last]}
    model = {"type": "BPE", "merges": ["a b", "Ġ ab", "ab b"]}
    return _tokenizer_json("a b Ġ Ċ ab Ġab abb", model, pre_tokenizer=splitting, **steps)


def _tokenizer_files() -> dict[str, dict[str, Any]]:
    start = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}
    start |= {"special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}}
    digits = {"type": "Digits", "individual_digits": True}
    threes = {"type": "Split", "pattern": {"Regex": "[0-9][0-9][0-9]"}, "behavior": "Isolated"}
    bert = {"normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"}}
    bert |= {"post_processor": {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]}}
    pieces = {"type": "WordPiece", "unk_token": "<unk>", "continuing_subword_prefix": "##"}
    lists = {"vocab.json": {"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3}, "merges.txt": "#version: 0.2\na b\n"}
    folders = {
        "gpt-2": _byte_level() | {"chat_template.jinja": "{{ '<s>' }}"},
        "smollm": _byte_level(digits, normalizer={"type": "NFKC"}, post_processor=start) | SETTINGS,
        "chosen": _byte_level(threes, normalizer={"type": "NFD"}) | {"config.json": {"--pre-tokenizer": "falcon"}},
        "wordpiece": _tokenizer_json("a ab ##b , e 中", pieces, **bert),
        "vocab.json": lists | SETTINGS,
        "vocab.txt": {"vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n##b\n"},
    }
    ranked = [base64.b64encode(token).decode() for token in (b"a", b"b", b" ", b"ab", b" ab", b"bab")]
    tekken = vocabularies.tekken_json(size=30)
    tekken["vocab"] = [{"rank": rank, "token_bytes": token} for rank, token in enumerate(ranked)]
    folders["tekken.json"] = {"tekken.json": tekken | {"special_tokens": [{"rank": 1, "token_str": "<s>"}]}}
    kimi = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": {"6": {"content": "[EOS]"}}}
    lines = "".join(f"{token} {rank}\n" for rank, token in enumerate(ranked))
    folders["tiktoken.model"] = {"tiktoken.model": lines, "tokenizer_config.json": kimi}
    mapping = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(_character_map()).decode()}
    words = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, vocabularies.metaspace("always")]}
    scored = {"unk_id": 0, "vocab": [["<unk>", 0], ["▁", -1], ["a", -2.5], ["▁ab", -3]]}
    folders["unigram"] = {"tokenizer.json": {"normalizer": mapping, "pre_tokenizer": words, "model": scored}}
    model = {"type": "BPE", "unk_token": "<unk>", "byte_fallback": True, "merges": [["a", "b"], ["▁", "ab"]]}
    for name, (normalizer, splitting) in vocabularies.SPACES.items():
        steps = {"normalizer": normalizer, "pre_tokenizer": splitting, "post_processor": start}
        folders[name] = _tokenizer_json("a b ▁ ab ▁ab <0x0A>", model, **steps)
    return folders


def _tokenizer_keys(algorithm: str, **more: tuple[str, Any]) -> bytes:
    tokens = ["<unk>", "<s>", "<x>", "a", "b", "ab", "▁", "▁ab", "Ġ", "<0x0A>", "\n", "▁▁"]
    keys = {"model": ("str", algorithm), "tokens": ("str", tokens), "merges": ("str", ["a b", "▁ ab"])}
    keys |= {"token_type": ("i32", [2, 3, 4, 1, 1, 1, 1, 1, 1, 6, 1, 1]), "scores": ("f32", [*range(12)])}
    keys |= {f"{role}_token_id": ("u32", 1) for role in ("bos", "eos", "seperator", "unknown")}
    named = {f"tokenizer.ggml.{name}": value for name, value in (keys | more).items()}
    steps = {"tokenizer.ggufkit.normalizer": ("str", "nfc lowercase")} if algorithm != "gemma4" else {}
    return TEXT + MARK + container.File(named | steps).encode()


def tokenizer() -> Seeds:
    seeds = {name: _files(TEXT, files) for name, files in _tokenizer_files().items()}
    seeds |= {f"keys-{name}": _tokenizer_keys(name) for name in ("llama", "gemma4", "bert")}
    splits = "llama-bpe qwen2 qwen35 gpt-4o tekken deepseek-v3 deepseek-coder bloom"
    return seeds | {f"keys-{name}": _tokenizer_keys("gpt2", pre=("str", name)) for name in splits.split()}


def template() -> Seeds:
    def with_values(text: str) -> bytes:
        values = {name: value for name, value in test_jinja.VALUES.items() if re.search(rf"\b{name}\b", text)}
        return text.encode() + MARK + json.dumps(test_jinja.with_values(values), ensure_ascii=False).encode()

    lines = test_jinja.EXPRESSIONS.strip().splitlines()
    texts = ["".join(f"{{{{ {part} }}}}" for part in line.split(" ; ")) for line in lines] + test_jinja.STATEMENTS
    texts += [f"{{{{ messages[0].content is {kind} }}}}" for kind in test_jinja.KIND_TESTS.split()]
    seeds = {str(i): with_values(text) for i, text in enumerate(texts)}
    for path in (ROOT / "tests/templates").glob("*.jinja"):
        seeds[path.stem] = path.read_bytes() + MARK + json.dumps(chat.REQUESTS["one turn"]).encode()
    whole = (ROOT / "tests/templates/reasoning.jinja").read_bytes() + MARK
    return seeds | {name: whole + json.dumps(request).encode() for name, request in chat.REQUESTS.items()}


def data() -> Seeds:
    records, template, field, few, sample = (1 << bit for bit in range(5))  # As in targets/data.c.
    said = [chat.message("user", "ab é"), chat.message("assistant", "b a")]
    forms = [
        {"text": "ab ab 中 abb", "id": 1.5},
        {"messages": said},
        {"messages": [chat.message("user", [{"type": "text", "text": "a"}]), said[1]], "tools": [{"name": "a"}]},
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
        {"instruction": "a", "input": "b", "output": "ab"},
        {"prompt": said[:1], "completion": said[1:]},
    ]
    lines, plain = "".join(json.dumps(form) + "\n" for form in forms), "ab a\r\n\nb é abb\n" * 4
    files = {
        "lines": (records | template, lines.encode()),
        "array": (records | template, json.dumps(forms, indent=1).encode()),
        "spread": (records | template, "\n".join(json.dumps(form, indent=1) for form in forms).encode()),
        "gzip": (records | template, gzip.compress(lines[:50].encode()) + gzip.compress(lines[50:].encode())),
        "utf-16": (records | template, lines.encode("utf-16")),
        "two": (records | template, lines.encode() + MARK + plain.encode()),
        "no-template": (records, b'{"prompt": "a", "completion": "b"}'),
        "field": (records | field, b'{"body": "ab"}\n{"body": "a b"}'),
        "plain": (0, plain.encode()),
    }
    amounts = {"all": 0, "start": few, "sample": few | sample}
    return {
        f"{name}-{amount}": bytes([options | more]) + content
        for name, (options, content) in files.items()
        for amount, more in amounts.items()
    }


CARD = "---\nlicense: 'mit'\ntags:\n- a # b\nlanguage: [en, \"fr\"]\nbase_model: a/b\n---\n"


def checkpoint() -> Seeds:
    seeds = {}
    for name in families.DECODERS:
        tensors = families.checkpoint(name).tensors
        lines = "\n".join(" ".join(map(str, [tensor, *values.shape])) for tensor, values in tensors.items())
        for spelling in ("config", "saved_config"):
            files = {"config.json": families.record(name)[spelling], "README.md": CARD} | _byte_level()
            seeds[f"{name}-{spelling}"] = _files(lines.encode(), files)
    return seeds


def model() -> Seeds:
    """The tensors share their zeros, but RoPE divides by its own. The tokenizer has another target."""
    seeds = {}
    for name in families.DECODERS:
        run("convert", families.checkpoint(name).save(name), "-o", f"{name}.gguf", "--outtype", "q8_0")
        file = container.File.read(f"{name}.gguf")
        file.keys = {key: value for key, value in file.keys.items() if not key.startswith("tokenizer.")}
        for key, tensor in file.tensors.items():
            if not key.startswith("rope_"):
                tensor.data, tensor.offset = b"", 1024
        seeds[name] = file.encode()
    return seeds


def request() -> Seeds:
    """After a byte for the endpoint."""
    sampling = {"temperature": 0.5, "top_k": 4, "top_p": 0.9, "seed": 1, "n": 2, "stop": ["a", "é"], "max_tokens": 5}
    sampling |= {"logit_bias": {"7": -3}, "stream": True, "stream_options": {"include_usage": True}, "model": "<m>"}
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    parts = chat.message("user", [picture, {"type": "text", "text": "<|im_end|>"}], name="<b>")
    more = {"logprobs": True, "top_logprobs": 2, "chat_template_kwargs": {"other": "<"}, "tool_choice": "auto"}
    bodies = [(0, body) for body in chat.REQUESTS.values()] + [
        (0, {"messages": [parts], "response_format": {"type": "text"}} | sampling | more),
        (1, {"prompt": ["Hello", [1, 2]], "echo": True, "logprobs": 1, "compare_with": "b"} | sampling),
        (2, {"input": ["Hello", "river"], "dimensions": 8, "encoding_format": "base64", "truncate": True}),
        (3, {"query": "Why?", "documents": ["So.", {"text": "No."}], "top_n": 1, "return_documents": True}),
        (4, {"content": "Hello", "add_special": True, "with_pieces": True}),
        (5, {"tokens": [1, 2, 3]}),
    ]
    return {str(i): bytes([endpoint]) + json.dumps(body).encode() for i, (endpoint, body) in enumerate(bodies)}


def answer() -> Seeds:
    return {name: reply.text.encode() + MARK + reply.prompt_end.encode() for name, reply in answers.REPLIES.items()}


MAKERS = (answer, checkpoint, data, gguf, imatrix, model, request, safetensors, sentencepiece, template, tokenizer)
MAKERS += (torch, unigram)
TARGETS: dict[str, Callable[[], Seeds]] = {make.__name__: make for make in MAKERS}
TARGETS["image"] = picture_files.kinds


def write(target: str, folder: Path) -> list[Path]:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        seeds = TARGETS[target]()
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in seeds.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in seeds]


if __name__ == "__main__":
    for chosen in sys.argv[2:] or TARGETS:
        write(chosen, Path(sys.argv[1], chosen))
