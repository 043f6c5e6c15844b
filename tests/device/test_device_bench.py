"""The calibration of scripts/bench, at a small width."""

import pytest

from support.programs import BUILD, ROOT, report


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setenv("GGUFKIT_BUILD", str(BUILD))
    import bench_calibration

    return bench_calibration


def narrowed(config):
    return config | {
        "hidden_size": 32,
        "intermediate_size": 32,
        "moe_intermediate_size": 32,
        "head_dim": 2,
        "vocab_size": 8192,
        "num_hidden_layers": 1,
    }


@pytest.mark.parametrize("job", ["calibrate", "experts"])
def test_the_models_get_the_usual_tokens(job, bench, tmp_path):
    bench.write_checkpoint(tmp_path, narrowed(bench.SHAPES[job][1]), bench.TEXT)
    assert report("imatrix", tmp_path, "--chunk", 90, "--chunks", 2)["chunks"] == 2
