"""The jobs of scripts/bench that calibrate a model of true size. They need neither llama.cpp nor the network."""

import json
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench_jobs import beside_before
from bench_models import LLAMA_3_8B, QWEN3_30B_A3B, USUAL_TOKENS, Config, write_checkpoint
from bench_runs import MIB, Command, measure, print_row
from bench_setup import TEXT, Bench, measure_limits, ours

SHAPES = {"calibrate": ("Llama-3-8B", LLAMA_3_8B), "experts": ("Qwen3-30B-A3B", QWEN3_30B_A3B)}
SMALL_VOCABULARY = 8192
COUNTS = ["bytes_sent", "bytes_received", "launches", "waits", "product_flops", "peak_bytes"]

Figures = dict[str, float]


def calibrate_layers(b: Bench, name: str, config: Config, layers: int) -> None:
    """On the CPU. The vocabulary is small, since the true head would outweigh a few layers."""
    with tempfile.TemporaryDirectory(dir=b.whole_stem.parent) as folder:
        write_checkpoint(Path(folder), config | {"num_hidden_layers": layers, "vocab_size": SMALL_VOCABULARY}, TEXT)
        beside_before(b, f"Calibrate {layers} layer{'s' * (layers > 1)} of {name}'s shape", Path(folder))


@dataclass
class Calibration:
    """On a GPU, with the counts of its work."""

    device: str
    layers: list[int]
    mix: str
    threads: int
    rounds: int
    work: Path

    @cached_property
    def peak_of_a_core(self) -> float:
        """In FLOP/s, or 0 where it is not known."""
        return 1e9 * measure_limits(1).get("float_operations", 0)

    def measure(self, config: Config, warms_up: bool) -> Figures:
        """Those of the run with the median time."""
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            (model := Path(folder) / "model").mkdir()
            write_checkpoint(model, config, TEXT)
            options: Command = [model, "-o", Path(folder) / "out.gguf", "--force", "--device", self.device]
            if warms_up:  # The kernels get into their cache.
                measure([ours("imatrix"), *options, "--chunks", 1, "-c", 8])
            command = [ours("quantize"), *options, self.mix, "--calibrate", "-t", self.threads, "--json"]
            command += ["--chunks", USUAL_TOKENS // 512]
            runs = [measure(command, [model / "model.safetensors"]) for _ in range(self.rounds)]
        run = sorted(runs)[len(runs) // 2]
        counts = json.loads(run.output).get("device", {})
        times = {"seconds": run.value, "user_seconds": run.user_seconds, "resident": run.peak_bytes}
        return times | {key: counts.get(key, 0) for key in COUNTS}

    def host_share(self, figures: Figures) -> str:
        """An upper bound: as if the host had multiplied at its peak for all the time that it was busy."""
        host = max(figures["user_seconds"], 0) * self.peak_of_a_core
        return f"{host / (host + figures['product_flops']):.2%}" if host and figures["product_flops"] else ""

    def print_figures(self, label: str, figures: Figures) -> None:
        sizes = ["resident", "peak_bytes", "bytes_sent", "bytes_received"]
        print_row(
            label,
            *(f"{figures[key]:.1f} s" for key in ["seconds", "user_seconds"]),
            *(f"{figures[key] / MIB:.0f} MiB" if figures[key] else "" for key in sizes),
            *(f"{figures[key]:.0f}" if figures[key] else "" for key in ["launches", "waits"]),
            f"{figures['product_flops'] / 1e12:.1f}" if figures["product_flops"] else "",
            self.host_share(figures),
        )

    def run(self, name: str, config: Config) -> None:
        print(f"\nThe shape of {name} to {self.mix}, calibrated on {self.device} with {self.threads} threads.\n")
        head = ["Layers", "Time", "Host's user time", "Host's peak", "Device's peak", "Sent", "Received"]
        head += ["Launches", "Waits", "TFLOP in products", "Host's share, at most"]
        print_row(*head)
        print_row(*["---:"] * len(head))
        rows: list[Figures] = []
        for layers in self.layers:
            rows.append(self.measure(config | {"num_hidden_layers": layers}, not rows))
            self.print_figures(str(layers), rows[-1])
        if further := self.layers[-1] - self.layers[0]:
            each = {key: (rows[-1][key] - rows[0][key]) / further for key in rows[0]}
            self.print_figures("Each further", each | {"resident": 0, "peak_bytes": 0})
