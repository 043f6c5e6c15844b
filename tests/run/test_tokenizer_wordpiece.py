"""WordPiece, judged by the tokenizers library and by llama.cpp."""

import pytest
from gguf import TokenType
from tokenizers import Tokenizer

from support.programs import ROOT, refusal, run
from support.vocabularies import (
    COMMON,
    MARK,
    RARE,
    add_token,
    around,
    convert,
    convert_inexactly,
    llama_tokenize,
    random_text,
    save,
    tokenize,
    tokenizer_keys,
    wordpiece_json,
)

FRAGMENTS = [*COMMON, *RARE, *"İΣ\ufffd#", MARK, "[SEP]", "[MASK]", " of ", "ing", "e" * 49]
ASCII = [*COMMON[:25], "[SEP]", " of ", "ing"]


@pytest.mark.parametrize(
    "normalizer, noted",
    [
        ({}, None),
        ({"lowercase": False}, "is cased"),
        ({"lowercase": False, "strip_accents": True}, "is cased"),
        ({"strip_accents": False}, "keeps accents"),
        ({"handle_chinese_chars": False, "clean_text": False}, "Chinese"),
        ({"type": "Sequence", "normalizers": [{"type": t} for t in ("NFD", "Lowercase", "StripAccents")]}, "Chinese"),
    ],
)
def test_random_text_has_the_ids_of_the_library(normalizer, noted):
    content = wordpiece_json(**normalizer)
    if "type" in normalizer:
        content["normalizer"] = normalizer
    add_token(content, "Unmerged", normalized=True)
    source, text = around(content), random_text(1, FRAGMENTS)
    notes = convert(source, "--allow-inexact")
    assert "Hangul" in notes and [word for word in ("is cased", "keeps accents", "Chinese") if word in notes] == (
        [noted] if noted else []
    )
    assert tokenize("model.gguf", text) == source.encode(text)


def steps(*types):
    return {"type": "Sequence", "normalizers": [{"type": t} for t in types]}


@pytest.mark.parametrize(
    "normalizer, word",
    [
        ({"handle_chinese_chars": False}, "each Chinese character"),
        (steps("BertNormalizer", "NFKD"), "NFKD"),
        ({"type": "Sequence", "normalizers": [{"type": "NFD"}, {"type": "BertNormalizer", "lowercase": False}]}, "NFD"),
    ],
)
def test_a_normalizer_that_llama_cpp_lacks_is_refused(normalizer, word):
    convert_inexactly(around(wordpiece_json(**normalizer)), word)


def test_an_added_word_that_matches_in_any_case_is_refused():
    content = wordpiece_json()
    add_token(content, "covid", normalized=True)
    convert_inexactly(around(content), "flag normalized")


def test_the_keys_are_those_of_llama_cpp():
    content = wordpiece_json()
    convert(around(content))
    keys, vocab = tokenizer_keys(), content["model"]["vocab"]
    tokens = keys.pop("tokens")
    assert [tokens[vocab[token]] for token in ("[CLS]", "the", "##ing")] == ["[CLS]", MARK + "the", "ing"]
    assert keys.pop("token_type") == [TokenType.CONTROL] * 5 + [TokenType.NORMAL] * (len(tokens) - 5)
    ids = {"padding": 0, "unknown": 1, "bos": 2, "eos": 3, "seperator": 3, "mask": 4}
    flags = {"add_bos_token": True, "add_eos_token": True, "add_sep_token": False}
    flags |= {"normalizer.lowercase": True, "normalizer.strip_accents": True}
    assert keys == {"model": "bert"} | flags | {f"{role}_token_id": id for role, id in ids.items()}
    assert run("inspect", "model.gguf", "--check").returncode == 0


@pytest.mark.real
@pytest.mark.parametrize("lowercase", [True, False])
def test_llama_cpp_agrees_unless_the_tokenizer_is_cased(lowercase):
    source, text = around(wordpiece_json(lowercase=lowercase)), random_text(2, ASCII, 3000)
    convert(source)
    assert (llama_tokenize("model.gguf", text) == source.encode(text)) == lowercase


def test_a_limit_on_words_and_no_post_processor():
    content = wordpiece_json() | {"post_processor": None}
    content["model"]["max_input_chars_per_word"] = 4
    source, text = around(content), "thee there éééé ééééé"
    assert "always puts BOS" in convert_inexactly(source, "max_input_chars_per_word")
    assert tokenize("model.gguf", text) == source.encode(text)


def test_tokens_that_gguf_would_spell_alike_stay_distinct():
    content = wordpiece_json()
    vocab = content["model"]["vocab"]
    for token in (MARK, "##" + MARK, f"##{MARK}the", "##", "##[CLS]"):
        vocab[token] = len(vocab)
    source, text = around(content), f"{MARK} a{MARK} a{MARK}e {MARK}a ##"
    assert "and 1 more: GGUF's spelling" in convert(source)
    assert len(set(tokenizer_keys()["tokens"])) == len(vocab)
    assert tokenize("model.gguf", text) == source.encode(text)


@pytest.mark.parametrize("settings", [{}, {"do_lower_case": False}, {"do_lower_case": True, "strip_accents": False}])
def test_vocab_txt_is_read_as_transformers_would(settings):
    content = wordpiece_json(lowercase=settings.get("do_lower_case", True), strip_accents=settings.get("strip_accents"))
    vocab = content["model"]["vocab"]
    lines = [*sorted(vocab, key=vocab.get), "the"]
    vocab["the"] = len(lines) - 1  # Of two lines, the later counts.
    notes = convert(around(None, rows=len(lines), **settings), files={"vocab.txt": "\r\n".join(lines) + "\r\n"})
    assert "comes again" in notes and ("no do_lower_case" in notes) == (not settings)
    text = random_text(3, FRAGMENTS, 3000)
    assert tokenize("model.gguf", text) == around(content).encode(text)


@pytest.mark.parametrize(
    "change, word",
    [
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ({"pre_tokenizer": None}, "BertPreTokenizer"),
        ({"model": {"unk_token": "<absent>"}}, "unk_token"),
        ({"model": {"continuing_subword_prefix": "@@"}}, "@@"),
        ({"model": {"max_input_chars_per_word": -1}}, "max_input_chars_per_word"),
    ],
)
def test_other_settings_are_refused_by_name(change, word):
    content = wordpiece_json()
    content |= change | {"model": content["model"] | change.get("model", {})}
    error = refusal("convert", save(around(content)), "-o", "model.gguf")
    assert "model/tokenizer.json" in error and word in error


def test_vocab_txt_of_another_class_is_refused():
    folder = save(around(None, rows=9, tokenizer_class="BertJapaneseTokenizer"), {"vocab.txt": "[UNK]\n"})
    assert "BertJapaneseTokenizer" in refusal("convert", folder, "-o", "model.gguf")


@pytest.mark.real
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"])
@pytest.mark.parametrize("file", ["tokenizer.json", "vocab.txt"])
def test_real_tokenizers_on_code_and_languages(name, file):
    from huggingface_hub import hf_hub_download

    library = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    library.no_padding()
    library.no_truncation()
    with open(hf_hub_download(name, file), "rb") as words, open(hf_hub_download(name, "tokenizer_config.json")) as rest:
        files = {file: words.read(), "tokenizer_config.json": rest.read()}
    convert(around(None, rows=library.get_vocab_size()), files=files)
    text = (ROOT / "imatrix/texts/calibration.txt").read_text() + random_text(4, FRAGMENTS, 3000)
    assert tokenize("model.gguf", text) == library.encode(text).ids


@pytest.mark.parametrize("name", ["lowercase", "strip_accents"])
def test_a_switch_of_the_normalizer_that_is_no_bool(name):
    key = f"tokenizer.ggml.normalizer.{name}"
    convert(around(wordpiece_json()))
    run("edit", "model.gguf", "--set", f"{key}=u8:0", "--no-check")
    assert f"key {key}: it must be a bool" in refusal("run", "model.gguf", "-p", "É", "--tokenize")
