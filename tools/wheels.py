"""Builds manylinux_2_28 wheels into dist with no container, and tries each as a user would."""

import argparse
import os
import platform
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from environments import ROOT, Shell, conda

MACHINE = platform.machine()
PLATFORM = f"manylinux_2_28_{MACHINE}"
TARGET = f"{MACHINE}-conda-linux-gnu"
CONDA_PLATFORM = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"

# The oldest GCC that builds dlspan, since what a newer one puts in the static library needs a newer
# libstdc++ from whoever links to it.
TOOLCHAIN = f"gxx_impl_{CONDA_PLATFORM}=12 sysroot_{CONDA_PLATFORM}=2.28 patchelf python auditwheel"
# Their symbols are all that the platform promises.
RUNTIME = "libstdcxx-ng=7 libgcc-ng=7"

ON_OLD_SYSTEM = """
import array, os, sys, dlspan
assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "libstdc++" in line}
assert loaded == {os.path.realpath(sys.argv[1])}, loaded
assert dlspan.view(array.array("f", [1, 2]))[::-1].copy().tolist() == [2, 1]
try:
    dlspan.load("absent.so")
except FileNotFoundError:
    print("It also runs on glibc 2.28 with the libstdc++ of GCC 7.")
else:
    sys.exit("an error was lost")
"""

run = Shell()


def link_flags(compiler: Path, runtime: Path, folder: Path) -> str:
    """Links to the old libstdc++, and takes what that lacks from the compiler's static one.

    So the process still has one C++ runtime, as under the manylinux images' own compilers.
    """

    def ask(option: str) -> str:
        return subprocess.check_output([compiler, option], text=True)

    archive = ask("-print-file-name=libstdc++.a").strip()
    (folder / "libstdc++.so").write_text(f'INPUT("{runtime}" "{archive}")\n')
    # conda's specs would record the toolchain's folder as a place to look for libraries.
    (folder / "specs").write_text(ask("-dumpspecs"))
    flags = [f"-L{folder}", f"-specs={folder / 'specs'}", "-Wl,--exclude-libs,libstdc++.a"]
    return shlex.join(flags)


def build(python: Path, tools: Path, runtime: Path, folder: Path, jobs: int) -> Path:
    compiler = tools / f"bin/{TARGET}-g++"
    variables = {
        "CXX": str(compiler),
        "CXXFLAGS": "",
        "LDFLAGS": link_flags(compiler, runtime, folder),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
    }
    where = ["--wheel-dir", folder / "built", f"-Cbuild-dir={folder / 'cmake'}"]
    run(python, "-m", "pip", "wheel", "--quiet", *where, ROOT, **variables)
    (built,) = folder.glob("built/*.whl")
    # This refuses a wheel that needs more than the platform has.
    repair = [tools / "bin/auditwheel", "repair", "--plat", PLATFORM, "--only-plat"]
    path = f"{tools / 'bin'}:{os.environ['PATH']}"
    run(*repair, "--wheel-dir", folder / "repaired", built, PATH=path)
    (repaired,) = folder.glob("repaired/*.whl")
    return repaired


def try_out(wheel: Path, python: Path, tools: Path, runtime: Path, folder: Path) -> None:
    """In a new environment, and with the system's compiler."""
    run(python, "-m", "venv", folder / "venv")
    python, program = folder / "venv/bin/python", folder / "standalone"
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", wheel, "cmake", "jax")
    run(python, "examples/demo/demo.py", DLSPAN_CACHE_DIR=str(folder / "kernels"))

    package = subprocess.check_output([python, "-m", "dlspan", "--cmake-dir"], text=True).strip()
    cmake = python.with_name("cmake")
    run(cmake, "-S", "examples/standalone", "-B", program, f"-Ddlspan_DIR={package}")
    run(cmake, "--build", program)
    run(program / "standalone", program / "libkernels.so")

    glibc = tools / TARGET / "sysroot/lib64"
    (loader,) = glibc.glob("ld-linux-*.so.*")
    script = [python, "-c", ON_OLD_SYSTEM, runtime]
    run(loader, "--library-path", glibc, *script, LD_PRELOAD=str(runtime))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", help="such as 3.13 or 3.14t; by default this one")
    parser.add_argument("--build", type=Path, default=ROOT / "build/wheels")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)  # It may hold a build of this checkout.
    tools = conda(run, "wheels/toolchain", TOOLCHAIN)
    runtime = conda(run, "wheels/runtime", RUNTIME) / "lib/libstdc++.so.6"
    (ROOT / "dist").mkdir(exist_ok=True)
    for version in arguments.versions or [sysconfig.get_config_var("LDVERSION")]:
        abi = f"python_abi={version.removesuffix('t')}=*_cp{version.replace('.', '')}"
        python = conda(run, f"wheels/{version}", f"python {abi} pip") / "bin/python"
        folder = arguments.build.resolve() / version
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        wheel = build(python, tools, runtime, folder, arguments.jobs)
        try_out(wheel, python, tools, runtime, folder)
        print(f"Built {shutil.copy(wheel, ROOT / 'dist')}", flush=True)


if __name__ == "__main__":
    main()
