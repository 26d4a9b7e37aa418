"""Whatever the toolchain reads, a change to it rebuilds, and no change is a hit."""

import shutil
import subprocess
from pathlib import Path

import pytest

from builds import Spy, answer, archive, compilers, header, needs_nvcc, source, write
from dlspan import build

pytestmark = pytest.mark.usefixtures("cache")

PART = source("part()", "int part();")
LINKERS = [name for name in ("bfd", "gold", "lld") if shutil.which(f"ld.{name}")]
EMBEDS = source(
    "blob[0] - '0'",
    r"""asm(".pushsection .rodata\nblob: .incbin \"blob.bin\"\n.popsection");""",
    'extern "C" __attribute__((visibility("hidden"))) const char blob[];',
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def follows(capfd):
    def check(change, sources, **options):
        for value in (1, 2):
            change(value)
            assert answer(build(sources, **options)) == value
        capfd.readouterr()
        assert answer(build(sources, **options, verbose=True)) == 2
        assert capfd.readouterr().err == ""

    return check


def point(link, target):
    link.unlink(missing_ok=True)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(target)


@pytest.mark.parametrize(
    "link_flags",
    [
        ["-La b", "-Wl,-Bstatic,-lpart,-Bdynamic"],
        ["-Xlinker", "--library-path=a b", "-Xlinker", "--library=part"],
        ["@outer"],
        ["script.ld"],
        *([f"-fuse-ld={name}", "-Wl,-La b,-lpart"] for name in LINKERS[1:]),
    ],
    ids=" ".join,
)
def test_archive_by_any_route(tmp_path, follows, link_flags):
    write(tmp_path / "outer", "@inner")
    write(tmp_path / "inner", "'a b/libpart.a'")
    write(tmp_path / "script.ld", 'INPUT("a b/libpart.a")')
    follows(lambda n: archive(tmp_path / "a b/libpart.a", n), PART, link_flags=link_flags)


def test_member_of_a_thin_archive(tmp_path, follows):
    path = tmp_path / "lib/libpart.a"
    follows(lambda n: archive(path, n, "rcsT" if n == 1 else ""), PART, link_flags=[path])


def test_archive_that_shadows_another(tmp_path, follows):
    flags = ["-L2", "-Wl,-L1", "-lpart"]
    follows(lambda n: archive(tmp_path / f"{n}/libpart.a", n), PART, link_flags=flags)


def test_shared_library_whose_link_moves(tmp_path, follows):
    def install(value):
        name = f"libmoves.so.{value}"
        archive(tmp_path / "part.a", value, "")
        subprocess.run(["c++", "-shared", "part.o", f"-Wl,-soname,{name}", "-o", name], check=True)
        point(tmp_path / "libmoves.so", name)

    follows(install, PART, link_flags=["-L.", "-lmoves", f"-Wl,-rpath,{tmp_path}"])


def test_linker_that_writes_no_dependency_file(tmp_path, follows):
    old = 'case "$*" in *dependency-file*) echo "unknown --dependency-file"; exit 1;; esac'
    compiler = write(tmp_path / "old", f'#!/bin/sh\n{old}\nexec c++ "$@"')
    compiler.chmod(0o755)
    options = {"compiler": compiler, "link_flags": ["-Wl,-L.,-lpart"]}
    follows(lambda n: archive(tmp_path / "libpart.a", n), PART, **options)


@compilers
@pytest.mark.parametrize(("link", "rest"), [("sdk/current", ""), ("sdk/current/v.h", "v.h")])
def test_system_header_behind_a_link_that_moves(tmp_path, follows, compiler, link, rest):
    def install(value):
        (tmp_path / "sdk").mkdir(exist_ok=True)
        point(tmp_path / link, header(tmp_path / f"{value}/v.h", value).parent / rest)

    options = {"flags": ["-isystem", tmp_path / "sdk/current"], "compiler": compiler}
    follows(install, source("VALUE", "#include <v.h>"), **options)


@compilers
def test_file_that_the_assembler_embeds(tmp_path, follows, compiler):
    follows(lambda n: write(tmp_path / "blob.bin", str(n)), EMBEDS, compiler=compiler)


def test_end_of_a_large_embedded_program(tmp_path, follows):
    program = Path(shutil.which("sh")).read_bytes()[:64].ljust(1 << 20)
    text = EMBEDS.replace("blob[0]", "blob[1 << 20]")
    follows(lambda n: (tmp_path / "blob.bin").write_bytes(program + b"%d" % n), text)


def test_file_that_only_a_macro_or_the_working_folder_names_is_no_input(tmp_path, monkeypatch):
    spy, log = Spy(tmp_path), tmp_path / "run.log"
    file = write(tmp_path / "k.cpp", source(1))
    for text in ("one", "two"):
        write(log, text)
        build(file, compiler=spy.path, defines={"LOG": log})
        monkeypatch.chdir("/")
    assert spy.builds == 1


def test_embedded_file_that_shadows_another_under_lto(tmp_path, follows):
    flags = ["-flto", "-Wa,-I2", "-Wa,-I1"]
    follows(lambda n: write(tmp_path / f"{n}/blob.bin", str(n)), EMBEDS, flags=flags)


@pytest.mark.parametrize(
    ("flags", "text"),
    [(["@outer"], "-DVALUE={}"), (["-specs=inner"], "*cpp:\n+ -DVALUE={}\n\n")],
)
def test_options_in_a_file(tmp_path, follows, flags, text):
    write(tmp_path / "outer", "@inner")
    options = {"flags": flags, "compiler": "g++"}
    follows(lambda n: write(tmp_path / "inner", text.format(n)), source("VALUE"), **options)


def test_header_that_a_macro_asks_about(tmp_path, follows):
    lines = '#define NAME "2.h"', "int x = 1", "#if __has_include(NAME)", "+ 1", "#endif", ";"
    follows(lambda n: header(tmp_path / f"{n}.h", n), source("x", *lines), include_dirs=["."])


def test_assembler_of_a_chosen_folder(tmp_path, follows):
    def install(value):
        text = f'#!/bin/sh\nexec {shutil.which("as")} --defsym number={value} "$@"'
        write(tmp_path / "tools/as", text).chmod(0o755)

    table = r'asm(".pushsection .rodata\nblob: .byte number\n.popsection");'
    text = source("blob", table, 'extern "C" [[gnu::visibility("hidden")]] const char blob;')
    follows(install, text, flags=["-Btools/"], compiler="g++")


def test_archive_changed_right_after_the_link_leaves_no_stale_hit(tmp_path):
    archive(tmp_path / "libpart.a", 1)
    archive(tmp_path / "next.a", 2)
    spy = Spy(tmp_path)
    swap = 'case "$*" in *-shared*) [ ! -e next.a ] || mv next.a libpart.a;; esac'
    write(spy.path, spy.path.read_text() + swap)
    options = {"compiler": spy.path, "link_flags": ["-Wl,-L.,-lpart"]}
    assert [answer(build(PART, **options)) for _ in range(2)] == [1, 2]


@needs_nvcc
def test_archive_under_nvcc(tmp_path, follows):
    file = write(tmp_path / "k.cpp", PART)
    options = {"compiler": "nvcc", "link_flags": ["-Xlinker=-L.,-lpart"]}
    follows(lambda n: archive(tmp_path / "libpart.a", n), file, **options)
