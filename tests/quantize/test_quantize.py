"""gguf-quantize: what its blocks hold, and its command line."""

import re
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFReader, LlamaFileType

from support import container, tiny
from support.logits import llama_perplexity
from support.models import (
    bytes_of,
    converted,
    keys_of,
    quantized,
    types_of,
    uneven_importance,
    values_of,
    write_imatrix,
    write_sparse,
)
from support.programs import llama, peak_memory, refusal, report, run

BLOCK_TYPES = ["Q2_K", "Q3_K", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "Q4_K", "Q5_0", "Q5_1", "Q5_K", "Q6_K", "Q8_0"]
TYPES = [*BLOCK_TYPES, "F16", "BF16"]
UP = "blk.0.ffn_up.weight"


@pytest.fixture
def model():
    return converted(tiny.llama(intermediate_size=256))


def of_one_matrix(values):
    file = container.llama()
    file.tensors = {UP: container.Tensor.of(values.astype(np.float32))}
    return file.write()


def heavy_tailed(rows, columns):
    random = np.random.default_rng(1)
    return random.standard_t(5, (rows, columns)) * random.lognormal(-4, 0.5, (rows, 1))


def planned(*arguments):
    tensors = report("quantize", "--dry-run", *arguments)["tensors"]
    return {tensor["name"].removesuffix(".weight"): tensor["type"] for tensor in tensors}


@pytest.mark.parametrize("kind", TYPES)
def test_the_gguf_package_decodes_what_we_decode(kind):
    values = heavy_tailed(37, 768)
    values[0], values[1], values[2, 1:], values[3] = 0, -0.25, 0, abs(values[3])
    values[4] *= 1e-30
    values[5] *= 1e3
    model = of_one_matrix(values)
    for options in ([], ["--imatrix", write_imatrix(uneven_importance(model))]):
        assert types_of(quantized(model, kind, "--pure", *options)) == {UP: kind}
        run("convert", "out.gguf", "-o", "ours.gguf", "--outtype", "f32", "--force")
        decoded = values_of("out.gguf")[UP]
        np.testing.assert_array_equal(values_of("ours.gguf")[UP], decoded)
        assert np.isfinite(decoded).all() and not decoded[0].any()
        np.testing.assert_allclose(decoded[1], -0.25, rtol=1 / 32)  # One step of a signed 6-bit scale.
        assert np.linalg.norm(decoded[6:] - values[6:]) < 0.5 * np.linalg.norm(values[6:])


@pytest.mark.real
@pytest.mark.parametrize("has_imatrix", [False, True], ids=["plain", "imatrix"])
@pytest.mark.parametrize("kind", TYPES)
def test_the_error_is_no_larger_than_llama_quantizes(kind, has_imatrix):
    model = of_one_matrix(heavy_tailed(96, 1024))
    values, importance = values_of(model)[UP], uneven_importance(model)
    options = ["--pure", *["--imatrix", write_imatrix(importance)] * has_imatrix]
    llama("quantize", *options, model, "theirs.gguf", kind, 1)
    ours, theirs = (
        ((values_of(path)[UP] - values) ** 2 * (importance[UP] if has_imatrix else 1)).sum()
        for path in (quantized(model, kind, *options), "theirs.gguf")
    )
    assert types_of("out.gguf") == types_of("theirs.gguf")
    print(f"{kind}: squared error {ours / theirs:.4f} of llama-quantize's")
    assert ours <= 1.01 * theirs


@pytest.mark.parametrize("kind", TYPES)
def test_the_same_bytes_from_any_threads_and_instruction_set(kind):
    model = of_one_matrix(heavy_tailed(523, 256))  # More than one thread's piece, and not a whole number of tiles.
    for options in ([], ["--imatrix", write_imatrix(uneven_importance(model))]):
        outputs = {
            Path(quantized(model, kind, "--pure", "-t", threads, *options, env=env)).read_bytes()
            for threads, env in ((1, {}), (7, {}), (2, {"GGUF_CPU": "scalar"}), (2, {"GGUF_CPU": "avx2"}))
        }
        assert len(outputs) == 1


@pytest.mark.parametrize("family", [tiny.llama, tiny.gpt2])
@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_a_folder_and_its_conversion_give_the_same_file(family, stored):
    checkpoint = family()
    checkpoint.tensors = {name: values.astype(stored) for name, values in checkpoint.tensors.items()}
    through_file = Path(quantized(converted(checkpoint), "Q4_K_M", "-t", 1)).read_bytes()
    assert Path(quantized("model", "Q4_K_M", "-t", 7)).read_bytes() == through_file


@pytest.mark.parametrize("options", [[], ["--split-max-size", "200K"], ["--set", "general.name=A longer name " * 9]])
def test_a_dry_run_foretells_the_result(model, options):
    line = ["quantize", *options, model, "out.gguf", "Q3_K_M"]
    foretold, text = report(*line, "--dry-run"), run(*line, "--dry-run").stdout
    assert not list(Path().glob("out*"))
    result, files = report(*line), sorted(Path().glob("out*"))
    assert result == foretold | {"output": files[0].name}
    assert result["bytes"] == sum(file.stat().st_size for file in files)
    tensors = [tensor for file in files for tensor in GGUFReader(file).tensors]
    assert result["tensors"] == [{"name": t.name, "type": t.tensor_type.name} for t in tensors]
    assert result["bpw"] == pytest.approx(8 * sum(t.n_bytes for t in tensors) / sum(t.n_elements for t in tensors))
    assert f"{result['bytes']} bytes" in text and re.search(rf"{UP} .* F32 -> Q3_K ", text)


@pytest.mark.parametrize(
    ("arguments", "output", "label"),
    [
        (["in/m.gguf", "out", "q8_0"], "out", "Q8_0"),
        (["in/m.gguf", "out.gguf", "Q4_K", 3], "out.gguf", "Q4_K_M"),
        (["in/m.gguf", "out.gguf", 2], "out.gguf", "Q4_0"),
        (["in/m.gguf", "q5_1"], "in/ggml-model-Q5_1.gguf", "Q5_1"),
        (["in/m.gguf", "q5_k", 2], "in/ggml-model-Q5_K.gguf", "Q5_K_M"),
        (["-m", "in/m.gguf", "-o", "out.gguf", "BF16", 2], "out.gguf", "BF16"),
        (["in/m", "Q4_0"], "m-Q4_0.gguf", "Q4_0"),
    ],
)
def test_positional_forms(arguments, output, label):
    converted(tiny.llama(**tiny.SMALL), name="in/m")
    assert report("quantize", *arguments)["output"] == output
    keys = keys_of(output)
    assert (keys["general.file_type"], keys["general.quantization_version"]) == (LlamaFileType[f"MOSTLY_{label}"], 2)


def test_overrides_win_and_leave_the_rest_of_the_mix(model):
    usual = planned(model, "Q4_K_M")
    Path("types").write_text("blk.0.attn_q=f16\r\n  attn_q=q4_1 token_embd=q8_0\n")
    whole = r"^BLK\.{}\.attn_q\.weight$={}".format  # These are looked up, and must keep their turn all the same.
    Path("names").write_text(f"{whole(0, 'f16')} {whole(0, 'q8_0')} attn_q=q4_1 {whole(1, 'q5_0')}")
    for options, changes in [
        (["--pure"], dict.fromkeys(["output", "blk.1.attn_v", "blk.1.ffn_down"], "Q4_K")),
        (["--leave-output-tensor"], {"output": "F32"}),
        (["--output-tensor-type", "Q4_0", "--token-embedding-type", "bf16"], {"output": "Q4_0", "token_embd": "BF16"}),
        (["--tensor-type", r"0\.attn_v=q8_0"], {"blk.0.attn_v": "Q8_0"}),
        (["--tensor-type", "FFN_DOWN=q4_k"], {"blk.1.ffn_down": "Q4_K"}),
        (["--tensor-type-file", "types"], {"blk.0.attn_q": "F16", "blk.1.attn_q": "Q4_1", "token_embd": "Q8_0"}),
        (["--tensor-type-file", "names"], {"blk.0.attn_q": "F16", "blk.1.attn_q": "Q4_1"}),
    ]:
        assert planned(model, "Q4_K_M", *options) == usual | changes != usual, options
    assert planned(model, "F16", "--tensor-type", "1.ffn_up=q8_0")["blk.1.ffn_up"] == "Q8_0"


def test_substitutions_are_told():
    done = run("quantize", tiny.llama(**tiny.SMALL | {"intermediate_size": 100}).save(), "out.gguf", "Q4_K_M", "-q")
    types = types_of("out.gguf")
    assert [types[name] for name in (UP, "output.weight", "blk.0.ffn_down.weight")] == ["Q5_0", "Q8_0", "F16"]
    assert "Q5_0 is used instead of Q4_K for 12 tensors" in done.stderr
    assert "F16 is used instead of Q6_K for 1 tensor " in done.stderr


def test_copying_and_requantizing(model):
    first = quantized(model, "Q8_0", name="first.gguf")
    assert Path(quantized(first, "copy")).read_bytes() == Path(first).read_bytes()
    assert "--allow-requantize" in refusal("quantize", first, "again.gguf", "Q4_0")
    run("convert", first, "-o", "values.gguf", "--outtype", "f32")
    assert bytes_of(quantized(first, "Q4_0", "--allow-requantize")) == bytes_of(quantized("values.gguf", "Q4_0"))


def test_the_imatrix_reaches_the_chosen_tensors(model):
    importance = uneven_importance(model)
    imatrix = Path(write_imatrix(importance)).resolve()
    plain = bytes_of(quantized(model, "Q4_0"))

    def changed(*options):
        found = bytes_of(quantized(model, "Q4_0", "--imatrix", imatrix, *options))
        return {name for name in plain if found[name] != plain[name]}

    assert changed() == set(importance)
    recorded = {name.rpartition(".")[2]: value for name, value in keys_of("out.gguf").items() if "imatrix" in name}
    assert recorded == {"file": "imatrix.gguf", "dataset": "some.txt", "entries_count": 14, "chunks_count": 2}
    assert changed("--include-weights", "0.ffn_up", "--include-weights", "1.attn_k") == {UP, "blk.1.attn_k.weight"}
    assert changed("--exclude-weights", "attn") == {name for name in importance if "ffn" in name}

    write_imatrix({UP: importance[UP], "blk.9.ffn_up.weight": importance[UP]})
    notes = run("quantize", "--imatrix", imatrix, "--dry-run", model, "Q4_0").stderr
    assert "and 12 more" in notes and "unused" in notes


def test_what_llama_cpp_passes_over_in_an_imatrix(model):
    importance = uneven_importance(model)
    wanted = bytes_of(quantized(model, "Q4_0", "--imatrix", write_imatrix(importance)))
    file = container.File.read(write_imatrix(importance | {"token_embd.weight": np.ones(7)}))
    file.tensors[f"{UP}.in_sum"] = container.Tensor.of(np.ones(7, np.float32))
    notes = run("quantize", model, "more.gguf", "Q4_0", "--imatrix", file.write("imatrix.gguf")).stderr
    assert "1 entries" in notes and "neither sums nor counts" in notes
    assert bytes_of("more.gguf") == wanted
    del file.tensors[f"{UP}.in_sum2"]
    assert "counts without" in refusal("quantize", model, "q.gguf", "Q4_0", "--imatrix", file.write("imatrix.gguf"))


def test_tensors_that_llama_cpp_never_quantizes_are_copied():
    names = ["v.sam.pos_embd", "v.sam.neck.0", "v.sam.net_2", "mm.patch_merger", "a.rvq.codebook.0", "mm.a.code_embd"]
    names += ["blk.0.indexer.k_proj", "blk.0.indexer.q_proj"]
    kept = {f"{name}.weight": container.Tensor.of(np.float32(heavy_tailed(4, 256))) for name in names}
    for kind, width in ((24, 1), (25, 2), (26, 4), (27, 8)):  # I8 to I64.
        kept[f"blk.0.ffn_gate_table{width}.weight"] = container.Tensor((32, 8), bytes(range(256)) * width, kind)
    file = container.llama()
    file.tensors = kept | {UP: container.Tensor.of(np.float32(heavy_tailed(4, 256)))}
    for mix in ("Q8_0", "F16"):
        written = container.File.read(quantized(file.write(), mix)).tensors
        assert types_of("out.gguf")[UP] == mix and {name: written[name] for name in kept} == kept


def test_each_expert_has_its_own_importance():
    name, values = "blk.0.ffn_up_exps.weight", heavy_tailed(60, 256).astype(np.float32).reshape(3, 20, 256)
    means = np.random.default_rng(0).lognormal(0, 2, (3, 256))
    file = container.llama()
    file.tensors = {name: container.Tensor.of(values)}
    together = values_of(quantized(file.write(), "Q4_K", "--pure", "--imatrix", write_imatrix({name: means})))[name]
    for expert in range(3):
        alone = quantized(
            of_one_matrix(values[expert]), "Q4_K", "--pure", "--imatrix", write_imatrix({UP: means[expert]})
        )
        np.testing.assert_array_equal(together[expert], values_of(alone)[UP])


def test_pruned_layers_are_dropped_and_the_rest_renumbered():
    model = converted(tiny.llama(**tiny.SMALL, num_hidden_layers=4))
    whole = bytes_of(quantized(model, "Q8_0"))
    kept = {name: data for name, data in whole.items() if not name.startswith(("blk.0.", "blk.2."))}
    expected = {name.replace("blk.1.", "blk.0.").replace("blk.3.", "blk.1."): data for name, data in kept.items()}
    assert bytes_of(quantized(model, "Q8_0", "--prune-layers", "2,0")) == expected
    assert keys_of("out.gguf")["llama.block_count"] == 2


def test_keys_are_kept_or_set(model):
    settings = ["general.name=str:7", "llama.context_length=int:99", "a.real=float:0.5", "a.flag=bool:true", "a.b=-3"]
    output = quantized(model, "Q8_0", *(word for setting in settings for word in ("--override-kv", setting)))
    before = keys_of(model)
    changes = {name: value for name, value in keys_of(output).items() if before.pop(name, None) != value}
    expected = {"general.name": "7", "llama.context_length": 99, "a.real": 0.5, "a.flag": True, "a.b": -3}
    assert not before and changes.items() >= expected.items()
    assert changes.keys() - expected.keys() <= {"GGUF.kv_count", "general.file_type", "general.quantization_version"}
    assert GGUFReader(output).fields["llama.context_length"].types[0].name == "UINT32"


def test_splits_hold_the_same_tensors(model):
    whole = bytes_of(quantized(model, "Q8_0"))
    run("convert", model, "-o", "in.gguf", "--split-max-size", "2M")
    sources = sorted(Path().glob("in-*"))
    assert len(sources) > 1 and bytes_of(quantized(sources[0], "Q8_0")) == whole
    quantized(sources[0], "Q8_0", "--keep-split", name="kept.gguf")
    for source in sources:
        assert bytes_of(source.name.replace("in", "kept")) == {name: whole[name] for name in types_of(source)}
    quantized(model, "Q8_0", "--split-max-size", "300K", name="part.gguf")
    parts = list(Path().glob("part-*"))
    assert max(part.stat().st_size for part in parts) <= 300_000
    assert {name: data for part in parts for name, data in bytes_of(part).items()} == whole


@pytest.mark.real
def test_llama_cpp_loads_our_splits(model):
    run("convert", model, "-o", "in.gguf", "--split-max-size", "2M")
    sized = report("quantize", model, "sized.gguf", "Q4_K_M", "--split-max-size", "200K")["output"]
    kept = report("quantize", min(Path().glob("in-*")), "kept.gguf", "Q4_K_M", "--keep-split")["output"]
    whole, *splits = (llama_perplexity(m, tiny.TEXT, 64, 1, "-t", 1) for m in (quantized(model, "Q4_K_M"), sized, kept))
    assert splits == [whole, whole]


def test_verifying_is_scoring_against_the_source():
    folder, other = tiny.llama(**tiny.SMALL).save(), Path("other.txt")
    other.write_text(tiny.TEXT.read_text("utf-8")[5000:7500], "utf-8")
    for options, text in (
        (["--verify"], [tiny.TEXT]),
        (["--verify-chunks", 1, "--split-max-size", "50K"], [tiny.TEXT, "--chunks", 1]),
        (["--verify-file", other], [other]),
    ):
        result = report("quantize", folder, "out.gguf", "Q4_0", "--force", *options)
        assert result.items() > report("perplexity", result["output"], "--reference", folder, "-f", *text).items()


def test_max_kld_sets_the_status_and_keeps_the_output():
    line = ["quantize", tiny.llama(**tiny.SMALL).save(), "Q4_0", "--verify-chunks", 1]
    kld = report(*line, "-o", "first.gguf", "--max-kld", 1)["kld_mean"]
    assert f"{kld:.6f}" in run(*line, "-o", "second.gguf", "--max-kld", kld * 0.99, status=1).stdout
    assert Path("second.gguf").read_bytes() == Path("first.gguf").read_bytes()


def test_memory_does_not_grow_with_a_tensor():
    model = write_sparse(container.llama().keys, {UP: (4096, 8192)})
    assert peak_memory("quantize", model, "out.gguf", "Q8_0", "-t", 32, "--max-memory", "20MiB")[1] <= 20 << 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no TYPE given"),
        (["out.gguf"], "no TYPE given"),
        (["out.gguf", "Q9_K"], '"Q9_K" is not a TYPE'),
        (["NVFP4"], '"NVFP4" is not a TYPE'),
        (["out.gguf", "Q4_0", "many"], "whole number"),
        (["Q4_0", 2, 3], 'unexpected argument "3"'),
        (["imatrix.gguf", "Q4_0"], "--force"),
        (["imatrix.gguf", "Q4_0", "--force", "--imatrix", "imatrix.gguf"], "same file as an input"),
        (["model.gguf", "Q4_0", "--force"], "same file as an input"),
        (["Q4_0", "--tensor-type", "ffn_up"], "PATTERN=TYPE"),
        (["Q4_0", "--tensor-type", "ffn_up=q4_k_m"], "not a tensor type"),
        (["Q4_0", "--tensor-type", "(=q8_0"], "not a regular expression"),
        (["Q4_0", "--tensor-type", "ffn_upp=q8_0"], "matches no tensor"),
        (["Q4_0", "--tensor-type", "norm=q8_0"], "matches no tensor"),
        (["Q4_0", "--tensor-type", "ffn_up=q4_k"], "rows of 64 values do not divide"),
        (["Q4_0", "--tensor-type-file", "absent"], "absent"),
        (["Q4_0", "--output-tensor-type", "q8_k"], "--output-tensor-type"),
        (["Q4_0", "--include-weights", "ffn"], "only with --imatrix"),
        (["Q4_0", "--imatrix", "imatrix.gguf", "--include-weights", "a", "--exclude-weights", "b"], "either"),
        (["Q4_0", "--imatrix", "imatrix.gguf", "--exclude-weights", "attn"], 'no entry has "attn"'),
        (["Q4_0", "--imatrix", "wide.gguf"], "96 values, and the tensor's columns need 64"),
        (["Q4_0", "--imatrix", "foreign.gguf"], "none of its 1 entries"),
        (["Q4_0", "--prune-layers", "1"], "from 0 to 0"),
        (["Q4_0", "--prune-layers", "0"], "no layer"),
        (["Q4_0", "--keep-split", "--split-max-size", "1M"], "either"),
        (["Q4_0", "--split-max-size", "1K"], "must be at least"),
        (["Q4_0", "--set", "llama.block_count=many"], "not a value of type u32"),
        (["Q4_0", "--set", "general.alignment=64"], "cannot be set"),
        (["Q4_0", "--verify-file", "absent"], "absent"),
        (["Q4_0", "--max-memory", "1MiB"], "--max-memory"),
    ],
)
def test_refusals(arguments, cause):
    write_imatrix({UP: np.ones(64)})
    write_imatrix({UP: np.ones(96)}, "wide.gguf")
    write_imatrix({"other.weight": np.ones(64)}, "foreign.gguf")
    assert cause in refusal("quantize", container.llama().write(), *arguments)


def test_what_is_no_model_is_refused():
    assert "give it with --imatrix" in refusal("quantize", write_imatrix({UP: np.ones(64)}), "Q4_0")
    assert "no tensors" in refusal("quantize", container.File(container.llama().keys).write(), "Q4_0")


def test_a_copy_with_other_types_gets_another_label():
    source = converted(tiny.llama())
    assert keys_of(quantized(source, "COPY"))["general.file_type"] == 0
    assert keys_of(quantized(source, "COPY", "--tensor-type", "weight=q8_0"))["general.file_type"] == 7
