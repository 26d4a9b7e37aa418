"""dlspan's side of tvm-ffi's C ABI, against tvm-ffi's own header and runtime."""

import os
import re
import subprocess

import tvm_ffi.libinfo

import dlspan
from support import ROOT, run_python

OURS = ROOT / "src/python/tvm_ffi/abi.hpp"

# Each of our structs, its official name, and the members as "ours=theirs".
WHOLE = {
    "Version": ("Version", "major=major minor=minor patch=patch"),
    "Object": ("Object", "references=combined_ref_count tag=type_index destroy=deleter"),
    "Bytes": ("ByteArray", "data=data size=size"),
    "Value": (
        "Any",
        "tag=type_index small_size=small_str_len integer=v_int64 real=v_float64 pointer=v_ptr "
        "dtype=v_dtype small_text=v_bytes object=v_obj",
    ),
}
STARTS = {"TypeFacts": ("TypeInfo", "tag=type_index depth=type_depth name=type_key")}
# These follow an object's head.
CELLS = {
    "TextObject": ("ByteArray", "text.data=data text.size=size"),
    "ShapeObject": ("ShapeCell", "items=data size=size"),
    "ErrorObject": ("ErrorCell", "kind=kind message=message"),
}
TAGS = dict(
    each.split("=")
    for each in [
        "none=None",
        "integer=Int",
        "boolean=Bool",
        "real=Float",
        "pointer=OpaquePtr",
        "dtype=DataType",
        "borrowed_text=RawStr",
        "small_text=SmallStr",
        "object=StaticObjectBegin",
        "text=Str",
        "shape=Shape",
        "tensor=Tensor",
        "array=Array",
    ]
)
FACTS = [
    "known_version.major == TVM_FFI_VERSION_MAJOR && known_version.minor == TVM_FFI_VERSION_MINOR",
    "strong_ended == kTVMFFIObjectDeleterFlagBitMaskStrong",
    "weak_ended == kTVMFFIObjectDeleterFlagBitMaskWeak",
    "offsetof(TensorObject, tensor) == sizeof(TVMFFIObject)",
    "sizeof(DlsTensor) == sizeof(DLTensor)",
]


def facts():
    yield from FACTS
    yield from (f"int(Tag::{ours}) == kTVMFFI{theirs}" for ours, theirs in TAGS.items())
    for ours, (official, members) in (WHOLE | STARTS | CELLS).items():
        theirs, start = f"TVMFFI{official}", "sizeof(TVMFFIObject)" if ours in CELLS else 0
        if ours in WHOLE:
            yield f"sizeof({ours}) == sizeof({theirs})"
        for mine, its in (each.split("=") for each in members.split()):
            yield f"offsetof({ours}, {mine}) == {start} + offsetof({theirs}, {its})"
            yield f"sizeof({ours}::{mine}) == sizeof({theirs}::{its})"


def compile_(text, *flags):
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-xc++", "-", *flags]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_struct_and_constant_is_as_in_the_header():
    declared = OURS.read_text()
    assert set(re.findall(r"^struct (\w+)", declared, re.M)) == {
        *WHOLE,
        *STARTS,
        *CELLS,
        "TensorObject",
    }
    assert set(re.findall(r"^  (\w+) = \d+,?$", declared, re.M)) == set(TAGS)
    lines = ["#include <tvm/ffi/c_api.h>", f'#include "{OURS}"', "using namespace dlspan::tvm_ffi;"]
    lines += [f"static_assert({fact});" for fact in facts()]
    folders = [tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path()]
    includes = [f"-I{each}" for each in [*folders, dlspan.include_dir()]]
    compile_("\n".join(lines), "-fsyntax-only", *includes)


def test_runtime_of_an_unknown_abi_is_refused(tmp_path):
    source = 'extern "C" void TVMFFIGetVersion(unsigned* v) { v[0] = 0, v[1] = 2, v[2] = 5; }'
    compile_(source, "-shared", "-fPIC", "-o", tmp_path / "later.so")
    printed = run_python(f"""
        import ctypes, sys
        sys.modules["torch"] = None  # tvm-ffi would spend seconds importing it.
        ctypes.CDLL("{tmp_path}/later.so", ctypes.RTLD_GLOBAL)
        import dlspan, tvm_ffi
        try:
            dlspan.wrap(tvm_ffi.convert(print), "")
        except dlspan.LoadError as error:
            print(error)
        """)
    assert "has tvm-ffi 0.2.5, but dlspan knows only the ABI of 0.1" in printed


def test_dlspan_neither_links_to_tvm_ffi_nor_imports_it():
    printed = run_python("""
        import sys, dlspan
        try:
            dlspan.wrap(print, "")
        except TypeError:
            print("tvm_ffi" in sys.modules, "tvm_ffi" in open("/proc/self/maps").read())
        """)
    assert printed.split() == ["False", "False"]
