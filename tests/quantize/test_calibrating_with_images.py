"""--calibrate and --verify for a model that takes images."""

import json
from pathlib import Path

import pytest

from kept.write import stop_midway
from support import towers
from support.models import bytes_of, keys_of
from support.programs import ROOT, command, peak_memory, refusal, report, run, skip_under_sanitizers

SHORT = ["--calibrate", "-c", 192, "--chunks", 4]
QUICK = ["--verify", "--verify-chunks", 1]
COUNT, HASH = "ggufkit.calibration.image_count", "ggufkit.calibration.image_sha256"


@pytest.fixture
def model():
    return towers.checkpoint("idefics3").save()


def write(model, folder, *options, mix="Q4_0"):
    """The report, the text model and the projector."""
    Path(folder).mkdir()
    result = report("quantize", model, f"{folder}/out.gguf", mix, *options)
    return result, Path(folder, "out.gguf"), next(Path(folder).glob("mmproj-*"), None)


def test_the_figures_follow_the_projector(model):
    exact = write(model, "a", *QUICK, "--mmproj-type", "F32", mix="F32")[0]["images"]
    assert exact["cosine_min"] == pytest.approx(1) and exact["kld_mean"] < 1e-6 and exact["verdict"] == "negligible"

    result = write(model, "b", *QUICK, "--mmproj-type", "Q4_0", mix="F32")[0]
    rough = result["images"]
    assert result["kld_mean"] < 1e-6 and rough["kld_mean"] > 1e-5
    assert 0.5 < rough["cosine_min"] < rough["cosine_mean"] < 0.9999

    text_only = write(model, "c", *QUICK, "--mmproj-type", "F32")[0]["images"]
    assert text_only["cosine_min"] == pytest.approx(1) and text_only["kld_mean"] > 1e-4
    assert "images" not in write(model, "d", *QUICK, "--no-mmproj")[0]
    assert (
        f"images       cosine {rough['cosine_mean']:.6f}"
        in run("quantize", model, "b/again.gguf", "Q8_0", *QUICK, "--mmproj-type", "Q4_0").stdout
    )


@pytest.mark.parametrize("name", towers.NAMES)
def test_a_calibrated_tower_is_nearer_to_its_source(name):
    model, options = towers.checkpoint(name).save(), [*QUICK, "--mmproj-type", "Q4_0"]
    plain, _, plain_file = write(model, "plain", *options)
    calibrated, _, file = write(model, "calibrated", *options, "--calibrate", "-c", 128, "--chunks", 1)
    assert bytes_of(file) != bytes_of(plain_file)
    # In other widths most of a layer stays in floats, and the error is that of the projection.
    allowance = 1 if keys_of(file)["clip.vision.embedding_length"] % 32 == 0 else 1.05
    assert 1 - calibrated["images"]["cosine_mean"] < allowance * (1 - plain["images"]["cosine_mean"])


def test_the_pictures_that_are_given_count_for_both_files(model):
    path, other, options = towers.picture(1500, 40), towers.picture(50, 60, "other.png"), ["--mmproj-type", "Q4_0"]
    _, text, projector = write(model, "a", *SHORT, *options, "--image", path, "--image", other)
    _, other_text, other_projector = write(model, "b", *SHORT, *options, "--image", other, "-t", 1)
    assert [keys_of(file)[COUNT] for file in (text, projector, other_text)] == [2, 2, 1]
    assert bytes_of(text) != bytes_of(other_text) and bytes_of(projector) != bytes_of(other_projector)

    _, plain, _ = write(model, "c", *SHORT, "--image", other, "-t", 3)
    assert plain.read_bytes() == other_text.read_bytes()
    assert COUNT not in keys_of(next(Path("c").glob("mmproj-*")))

    Path("cut.png").write_bytes(other.read_bytes()[:500])
    assert "cut.png" in refusal("quantize", model, "out.gguf", "Q4_0", *SHORT, "--image", "cut.png")


def test_records_name_images_beside_their_data_set(model):
    (model / "chat_template.jinja").write_text("{% for m in messages %}{{ m.role + ': ' + m.content }}{% endfor %}")
    Path("set/pictures").mkdir(parents=True)
    towers.picture(40, 30, "set/pictures/a.png")
    towers.picture(30, 40, "set/b.jpg")
    records = [
        {"images": ["pictures/a.png", {"path": "b.jpg"}], "prompt": "<image>What is it?", "completion": "Noise."},
        {"images": "b.jpg", "text": "Coloured dots."},
        {"images": ["b.jpg"]},
        {"images": ["b.jpg"], "messages": [{"role": "user", "content": [{"type": "image"}]}]},
        {"images": float("nan"), "text": "An empty cell."},
        {"images": [], "text": "No picture."},
    ]
    data = Path("set/data.jsonl")
    data.write_text("\n".join(map(json.dumps, records)))
    keys = keys_of(write(model, "a", *SHORT, "--chunks", 6, "-f", "set")[1])
    assert keys[COUNT] == 5

    data.write_text(data.read_text().replace("Noise.", "Dust."))
    assert keys_of(write(model, "b", *SHORT, "-f", data)[1])[HASH] != keys[HASH]

    for images, cause in ((["a.png"], "set/a.png: No such file"), ([7], "must list the paths")):
        data.write_text(f'{{"text": "A"}}\n{json.dumps({"text": "B", "images": images})}')
        message = refusal("quantize", model, "out.gguf", "Q4_0", *SHORT, "-f", data)
        assert "set/data.jsonl: line 2" in message and cause in message


def test_shards_agree_with_one_job_and_refuse_other_pictures(model):
    given = [*SHORT, "--image", towers.picture(40, 30), "--image", towers.picture(41, 30, "second.png")]
    whole = bytes_of(write(model, "whole", *given)[1])
    for stage in (["--states"], []):
        for shard in ("1/2", "2/2"):
            run("quantize", model, "out.gguf", "Q4_0", *given, "--shard", shard, *stage)
    parts = sorted(Path().glob("out-*.gguf"))
    assert bytes_of(parts[0]) | bytes_of(parts[1]) == whole
    towers.picture(42, 30, "second.png")
    assert "made from another" in refusal("quantize", model, "out.gguf", "Q4_0", *given, "--shard", "2/2")


def test_a_work_file_goes_on_without_images_only_if_it_is_of_version_0_1(model):
    job, work = [model, "out.gguf", "Q4_0", *SHORT, "--resume"], Path("out.gguf.resume")
    stop_midway(command("quantize", *job, "--no-mmproj"), Path("out.gguf"))
    assert "another job" in refusal("quantize", *job)
    work.write_bytes(b"GGKRESU2" + work.read_bytes()[8:24] + work.read_bytes()[32:])
    assert "without images" in run("quantize", *job).stderr
    assert Path("out.gguf").read_bytes() == write(model, "whole", *SHORT, "--no-mmproj")[1].read_bytes()


def test_a_work_file_of_version_0_1_goes_on_with_its_text_and_no_images(model):
    job, work = [model, "out.gguf", "Q4_0", "--calibrate", "-c", 64, "--chunks", 2], Path("out.gguf.resume")
    as_then = ["-f", ROOT / "imatrix/texts/calibration.txt", "--no-mmproj", "--fold"]
    stop_midway(command("quantize", *job, *as_then, "--resume"), Path("out.gguf"))
    work.write_bytes(b"GGKRESU2" + work.read_bytes()[8:24] + work.read_bytes()[32:])
    assert "built-in text, and without images" in run("quantize", *job, "--resume").stderr
    resumed = Path("out.gguf").read_bytes()
    run("quantize", *job, *as_then, "--force")
    assert Path("out.gguf").read_bytes() == resumed


def test_the_least_memory_is_enough(model):
    skip_under_sanitizers()
    job = [model, "out.gguf", "Q4_0", "--calibrate", "--chunks", 2, *QUICK, "--mmproj-type", "Q4_0"]
    least = 12
    while done := run("quantize", *job, "--max-memory", f"{least}MiB", status=None).stderr.partition("at least ")[2]:
        least = int(done.split("MiB")[0])
    assert peak_memory("quantize", *job, "--force", "--max-memory", f"{least}MiB")[1] <= least << 20


def test_a_release_keeps_its_figures_until_the_projector_changes(model):
    job = [model, "-o", "release", "--mixes", "Q8_0", "--chunks", 1, "--verify-chunks", 1]
    first = report("release", *job)["outputs"][0]["images"]
    assert f"{first['cosine_mean']:.5f}" in Path("release/README.md").read_text()
    imatrix = Path("release/imatrix.gguf")
    of_the_pass = imatrix.read_bytes()
    imatrix.unlink()
    assert report("release", *job)["outputs"][0]["images"] == first
    assert imatrix.read_bytes() == of_the_pass
    rough = report("release", *job, "--mmproj-type", "Q4_0")["outputs"][0]["images"]
    assert rough["cosine_mean"] < first["cosine_mean"]
