"""Released checkpoints, judged by transformers and llama.cpp. pytest -s shows the figures."""

from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from support import tiny
from support.logits import by_transformers, cut, llama_divergence, llama_perplexity, losses, predictions
from support.models import quantized, types_of
from support.programs import ROOT, llama, report, run

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def excerpt(tmp_path_factory):
    """The start of the text, since every program tokenizes all that it is given."""
    path = tmp_path_factory.mktemp("text") / "excerpt.txt"
    path.write_text(tiny.TEXT.read_text("utf-8")[:20000], "utf-8")
    return path


@pytest.mark.parametrize("checkpoint", ["smollm", "distilgpt2"])
def test_perplexity_is_that_of_transformers(checkpoint, excerpt, request):
    folder = request.getfixturevalue(checkpoint)
    chunks = cut(Tokenizer.from_file(f"{folder}/tokenizer.json").encode(excerpt.read_text("utf-8")).ids, 512, 1)
    truth = np.exp(losses(predictions(by_transformers(folder, chunks)), chunks).mean())
    run("convert", folder, "-o", "model.gguf", "--outtype", "f32")
    ours = report("perplexity", "model.gguf", "-f", excerpt, "--chunks", 1)["perplexity"]
    theirs, _ = llama_perplexity("model.gguf", excerpt, 512, 1)
    print(f"{checkpoint}: transformers {truth:.4f}, gguf-perplexity {ours:.4f}, llama-perplexity {theirs:.4f}")
    assert [ours, theirs] == pytest.approx([truth, truth], rel=0.003)


def test_the_main_job(smollm):
    done = run("quantize", "hf://HuggingFaceTB/SmolLM2-135M-Instruct", "out.gguf", "Q4_K_M", "--verify")
    print(done.stdout)
    assert list(Path().iterdir()) == [Path("out.gguf")]
    assert f"({Path('out.gguf').stat().st_size} bytes), 6.17 bits per weight" in done.stdout
    assert "Q5_0 is used instead of Q4_K" in done.stderr and "quantizing: done" in done.stderr
    assert 0.01 < float(done.stdout.split("\nKLD")[1].split()[0]) < 0.1

    question = "What is the capital of France?"
    chat = ["-cnv", "-st", "-p", question, "--no-display-prompt", "-c", 256, "-n", 16, "--temp", 0]
    assert "Paris" in llama("completion", "-m", "out.gguf", *chat).stdout
    turn = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    assert "Paris" in run("run", "out.gguf", "-p", turn, "-n", 16, "--temp", 0).stdout


@pytest.fixture(scope="module")
def contest(smollm, excerpt, tmp_path_factory):
    """A folder with the F32 model, each side's imatrix of the same text, and the model's logits."""
    folder = tmp_path_factory.mktemp("contest")
    model, calibration = folder / "model.gguf", ["-f", ROOT / "imatrix/texts/calibration.txt", "--chunks", 4]
    run("convert", smollm, "-o", model, "--outtype", "f32")
    run("imatrix", smollm, *calibration, "-o", folder / "ours.gguf")
    llama("imatrix", "-m", model, *calibration, "-c", 512, "-b", 512, "--no-ppl", "-o", folder / "theirs.gguf")
    llama_perplexity(model, excerpt, 512, 4, "--kl-divergence-base", folder / "logits")
    return folder


def peer(contest, mix):
    llama("quantize", "--imatrix", contest / "theirs.gguf", contest / "model.gguf", "theirs.gguf", mix)
    return Path("theirs.gguf")


@pytest.mark.parametrize("mix", ["Q4_0", "Q4_K_M", "Q8_0"])
def test_kld_is_close_to_that_of_llama_quantize(contest, smollm, mix):
    """From llama.cpp's logits, but by our runner, which is much faster than this build of it."""
    files = [quantized(smollm, mix, "--imatrix", contest / "ours.gguf", name="ours.gguf"), peer(contest, mix)]
    assert types_of(files[0]) == types_of(files[1])
    scoring = ["--kl-divergence-base", contest / "logits", "--kl-divergence"]
    ours, theirs = (report("perplexity", path, *scoring)["kld_mean"] for path in files)
    print(f"{mix}: KLD {ours:.6f}, llama-quantize {theirs:.6f}, ratio {ours / theirs:.3f}")
    assert ours <= 1.05 * theirs


def test_calibration_and_a_budget_beat_llama_quantize(contest, smollm):
    """On four chunks of text, a twentieth of the default."""
    path = peer(contest, "Q4_0")
    run("quantize", smollm, "same.gguf", "Q4_0", "--calibrate", "--chunks", 4)
    run("quantize", smollm, "folded.gguf", "Q4_0", "--calibrate", "--chunks", 4, "--fold")
    run("quantize", smollm, "sized.gguf", "--size", path.stat().st_size, "--chunks", 4)
    assert types_of("same.gguf") == types_of(path)
    files = [path, "same.gguf", "folded.gguf", "sized.gguf"]
    theirs, *ours = (llama_divergence(name, contest / "logits")["kld_mean"] for name in files)
    same, folded, sized = (kld / theirs for kld in ours)
    print(f"KLD against llama-quantize's: {same:.3f} calibrated, {folded:.3f} with --fold, {sized:.3f} with --size")
    assert same <= 0.95 and folded <= 0.85 and sized <= 0.4
