"""Texts of five kinds for scripts/quality, all written by people, and none related to the calibration text."""

import gzip
import re
import struct
import subprocess
import tempfile
import zlib
from pathlib import Path

KINDS = ["encyclopedia", "code", "fiction", "german", "chinese"]
PACKAGES = ["r-cran-janeaustenr", "debian-faq-de", "debian-faq-zh-cn", "zlib1g-dev"]


def _emma(root: Path) -> str:
    """The first novel of an R data file: a length, then a zlib stream of flags, length and bytes for each line."""
    data = zlib.decompressobj().decompress(
        (root / "usr/lib/R/site-library/janeaustenr/data/Rdata.rdb").read_bytes()[4:]
    )
    lines, at = [], data.index(b"\0\4\0\t")
    while at < len(data):
        (size,) = struct.unpack_from(">i", data, at + 4)
        lines.append(data[at + 8 : at + 8 + size].decode())
        at += 8 + size
    return "\n".join(lines)


def _faq(root: Path, language: str, between_lines: str) -> str:
    text = gzip.decompress((root / f"usr/share/doc/debian/FAQ/debian-faq.{language}.txt.gz").read_bytes()).decode()
    paragraphs = re.split(r"\n\s*\n", text)
    return "\n\n".join(between_lines.join(map(str.strip, paragraph.splitlines())) for paragraph in paragraphs)


def _from_a_quarter_in(text: str) -> str:
    """Past any table of contents or licence."""
    return text[text.index("\n\n", len(text) // 4) + 2 :]


def write_texts(folder: Path, wikitext: Path) -> None:
    if all((folder / f"{kind}.txt").exists() for kind in KINDS):
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        subprocess.run(["apt-get", "download", "-qq", *PACKAGES], cwd=root, check=True)
        for package in root.glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, root], check=True)
        code = (root / "usr/share/doc/zlib1g-dev/examples/gun.c").read_text()
        others = [code, _emma(root), _faq(root, "de", " "), _faq(root, "zh-cn", "")]
    texts = [wikitext.read_text(encoding="utf-8"), *map(_from_a_quarter_in, others)]
    for kind, text in zip(KINDS, texts, strict=True):
        (folder / f"{kind}.txt").write_text(text[:100_000], encoding="utf-8")
