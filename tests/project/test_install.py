"""Installed from a tarball, a git URL or a Debian package, and with the sources gone, ggufkit does its job."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from gguf import GGUFReader, dequantize

from support.programs import BUILD, ROOT, run

pytestmark = pytest.mark.real

MODEL, MIX = ROOT / "tests/kept/model", ROOT / "tests/kept/3/mix.gguf"
PROGRAMS = [path.stem for path in ROOT.glob("*/cli/gguf-*.c")]
QUICKLY = ["CFLAGS=-O0", "LDCONFIG=true"]
STRICTLY = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def sh(*line, cwd=None, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS", "GIT_"))} | variables
    done = subprocess.run(list(map(str, line)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def clone_of(sources, folder):
    """Through a repository of its own, so that changes to tracked files count and the checkout need not be one."""
    repository = shutil.copytree(sources, folder / "repository")
    sh("git", "init", "-q", cwd=repository)
    sh("git", "add", "-A", cwd=repository)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    sh("git", *identity, "commit", "-qm", "Sources", cwd=repository)
    sh("git", "clone", "-q", repository.as_uri(), folder / "clone")
    shutil.rmtree(repository)
    return folder / "clone"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Only the tarball is compiled. The clone holds the same sources, and takes over its objects."""
    top = tmp_path_factory.mktemp("installed")
    tarball = Path(sh("make", "-s", "dist", f"DISTDIR={top}", cwd=ROOT).strip())
    sh("tar", "xf", tarball, cwd=top)
    sources = top / tarball.name.removesuffix(".tar.gz")
    clone = clone_of(sources, top)
    assert {name for name in files_in(clone) if not name.startswith(".git/")} == files_in(sources)

    sh("make", "install", *QUICKLY, f"PREFIX={top}/from a tarball", cwd=sources)
    (top / "again").mkdir()
    sh("make", "dist", "DISTDIR=../again", cwd=sources)
    shutil.copytree(sources / "build/obj", clone / "build/obj", copy_function=shutil.copy)
    sh("make", "install", *QUICKLY, "PREFIX=../from-git", cwd=clone)
    if shutil.which("dpkg-shlibdeps"):
        sh("make", "deb", *QUICKLY, f"DISTDIR={top}", cwd=sources, DPKG_DEB_COMPRESSOR_TYPE="none")
    assert not sh("git", "status", "--porcelain", cwd=clone)
    shutil.rmtree(sources)
    shutil.rmtree(clone)
    return top


@pytest.fixture
def package(installed):
    return next(installed.glob("ggufkit_*.deb"), None) or pytest.skip("dpkg-dev is not installed")


@pytest.fixture(params=["from a tarball", "from-git", "deb"])
def prefix(request, installed):
    if request.param != "deb":
        return installed / request.param
    sh("dpkg", "-x", request.getfixturevalue("package"), "unpacked")
    return Path("unpacked/usr").resolve()


def test_the_main_job(prefix):
    """It needs the built-in texts, and gives what the usual build gives."""
    job = [MODEL, "Q4_0", "--calibrate", "--chunks", 1, "--verify", "--verify-chunks", 1, "--json"]
    assert 0 < json.loads(sh(prefix / "bin/gguf-quantize", *job, "-o", "out.gguf"))["kld_mean"] < 0.5
    run("quantize", *job, "-o", "usual.gguf")
    assert Path("out.gguf").read_bytes() == Path("usual.gguf").read_bytes()
    for name in PROGRAMS:
        for pattern in (f"bin/{name}", f"share/man/man1/{name}.1*", f"share/bash*/*/{name}", f"share/zsh/*/_{name}"):
            assert next(prefix.glob(pattern)).stat().st_size, pattern


def compile_with(prefix, compiler, source, *options, static=False):
    """Returns a function that runs the program."""
    described = next(prefix.rglob("libgguf.pc"))
    moved = [f"--define-variable=prefix={prefix}"] if prefix.name == "usr" else []
    asked = ["pkg-config", *moved, *["--static"] * static, "--cflags", "--libs", "libgguf"]
    flags = shlex.split(sh(*asked, PKG_CONFIG_PATH=str(described.parent)))
    flags = ["-l:libgguf.a" if static and flag == "-lgguf" else flag for flag in flags]
    sh(*compiler.split(), *STRICTLY, source, *flags, *options, "-o", "program")
    assert ("[libgguf.so.1]" in sh("readelf", "-d", "program")) != static
    return lambda *arguments: sh("./program", *arguments, LD_LIBRARY_PATH=str(described.parents[1]))


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -std=c++11 -x c++"])
def test_the_example(prefix, compiler):
    example = compile_with(prefix, compiler, prefix / "share/doc/ggufkit/docs/example.c")
    wanted = [
        f"{t.name} {t.tensor_type.name} {dequantize(t.data, t.tensor_type).flat[0]:.9g}"
        for t in GGUFReader(MIX).tensors
    ]
    assert example(MIX).splitlines() == wanted


def test_the_writer_in_the_manual(installed):
    body = re.search(r"```c\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)[1]
    Path("write.c").write_text(f"#include <ggufkit.h>\n#include <stdio.h>\nint main(void) {{\n{body}}}\n")
    compile_with(installed / "from-git", "cc", "write.c")()
    assert GGUFReader("out.gguf").tensors[0].data.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("compiler", ["cc -std=c11", "c++ -x c++"])
def test_one_program_links_both_libgguf_and_ggml(installed, compiler, static):
    theirs = Path(os.environ["LLAMA_JUDGE"]).resolve().parent
    if not (theirs / "include/gguf.h").exists():
        pytest.skip("this llama.cpp came without its headers")
    options = ["-DBESIDE_GGML", f"-idirafter{theirs}/include", f"-L{theirs}/lib", f"-Wl,-rpath,{theirs}/lib"]
    source = ROOT / "tests/programs/copy.c"
    copy = compile_with(installed / "from-git", compiler, source, *options, "-lggml-base", static=static)
    assert int(copy(ROOT / "tests/kept/3/split-00001-of-00003.gguf", "copy.gguf")) == len(GGUFReader(MIX).tensors)
    assert Path("copy.gguf").read_bytes() == MIX.read_bytes()


def test_the_tarball_is_reproducible(installed):
    tarball = next(installed.glob("ggufkit-*.tar.gz"))
    assert tarball.name == f"ggufkit-{run('run', '--version').stdout.split()[-1]}.tar.gz"
    assert tarball.read_bytes() == (installed / "again" / tarball.name).read_bytes()
    with tarfile.open(tarball) as archive:
        assert {(member.uid, member.mode) for member in archive} == {(0, 0o644), (0, 0o755)}


def test_the_package_names_its_libraries(package):
    depends = sh("dpkg-deb", "--field", package, "Depends")
    linked = (
        "libc6",
        "libcjson",
        "libmicrohttpd",
        "libnettle",
        "libpcre2",
        "libutf8proc",
        "libxxhash",
        "libyaml",
        "zlib1g",
    )
    for name in (*linked, "libcurl4", "ca-certificates", "libpng16", "libjpeg"):
        assert re.search(rf"(^|, ){name}", depends), name


def test_staging_and_uninstalling():
    stage = Path("it's staged").resolve()
    (stage / "opt/kit/bin").mkdir(parents=True)
    (stage / "opt/kit/bin/gguf-dump").touch()
    where = [f"BUILD={os.path.relpath(BUILD, ROOT)}", f"DESTDIR={stage}", "PREFIX=/opt/kit"]
    built = [
        f"--old-file={os.path.relpath(path, ROOT)}" for part in ("bin", "public") for path in (BUILD / part).iterdir()
    ]
    sh("make", "install", *where, *built, cwd=ROOT)
    assert all(name.startswith("opt/kit/") for name in files_in(stage))
    assert files_in(stage / "opt/kit/include") == {"ggufkit.h"}
    assert "prefix=/opt/kit\n" in (stage / "opt/kit/lib/pkgconfig/libgguf.pc").read_text()
    sh("make", "uninstall", *where, cwd=ROOT)
    assert files_in(stage) == {"opt/kit/bin/gguf-dump"}
