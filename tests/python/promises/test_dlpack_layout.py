"""dlspan's DLPack declarations against the official header that tvm-ffi ships."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tvm_ffi.libinfo

import dlspan

# Each struct's official name, ours, and our members in the order of the official ones.
STRUCTS = {
    "DLPackVersion": ("DlsVersion", "major minor"),
    "DLDevice": ("DlsDevice", "type id"),
    "DLDataType": ("DlsDType", "code bits lanes"),
    "DLTensor": ("DlsTensor", "data device rank dtype shape strides byte_offset"),
    "DLManagedTensor": ("DlsLegacyTensor", "tensor manager deleter"),
    "DLManagedTensorVersioned": ("DlsManagedTensor", "version manager deleter flags tensor"),
    "DLPackExchangeAPIHeader": ("DlsExchangeHeader", "version previous"),
    "DLPackExchangeAPI": (
        "DlsExchangeTable",
        "header allocate export_tensor import_tensor borrow_tensor current_stream",
    ),
}

# The constants whose names differ by more than a prefix, case and underscores.
RENAMED = {
    "DLPACK_MAJOR_VERSION": "DLS_DLPACK_MAJOR",
    "DLPACK_FLAG_BITMASK_READ_ONLY": "DLS_FLAG_READ_ONLY",
    "DLPACK_FLAG_BITMASK_IS_COPIED": "DLS_FLAG_IS_COPIED",
    "DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED": "DLS_FLAG_PADDED",
}


@pytest.fixture(scope="module")
def official():
    return Path(tvm_ffi.libinfo.find_dlpack_include_path(), "dlpack/dlpack.h")


@pytest.fixture(params=[name for name in ("g++", "clang++") if shutil.which(name)])
def build(request, official, tmp_path):
    def build_with_both_headers(*lines):
        head = ["#include <dlspan/dlpack_cast.hpp>", f'#include "{official}"']
        flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
        source = "\n".join([*head, *lines, ""])
        return dlspan.build(source, flags=flags, compiler=request.param, cache_dir=tmp_path)

    return build_with_both_headers


def without_comments(header):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(), flags=re.S)


def test_every_size_and_offset_is_the_official_one(build, official):
    structs = re.findall(r"typedef struct[^{]*{([^}]*)} (\w+);", without_comments(official))
    assert {name for _, name in structs} == set(STRUCTS)
    checks = []
    for body, theirs in structs:
        ours, members = STRUCTS[theirs]
        checks += [f"{measure}({ours}) == {measure}({theirs})" for measure in ("sizeof", "alignof")]
        checks += [f"dlspan::dlpack_twins<{ours}, {theirs}>"]
        their_members = re.findall(r"(\w+)(?:\)\(.*\))?;", body)
        for our, their in zip(members.split(), their_members, strict=True):
            checks.append(f"offsetof({ours}, {our}) == offsetof({theirs}, {their})")
            checks.append(f"sizeof({ours}::{our}) == sizeof({theirs}::{their})")
    build(*(f"static_assert({check});" for check in checks))


def test_every_constant_is_the_official_one(build, official):
    names = re.findall(r"DLS_(\w+) =", without_comments(dlspan.include_dir() / "dlspan/dlpack.h"))
    theirs = re.findall(r"kDL(\w+) =", without_comments(official))
    by_letters = {name.replace("_", "").upper(): f"kDL{name}" for name in theirs}
    pairs = {
        by_letters[name.replace("_", "")]: f"DLS_{name}"
        for name in names
        if not name.startswith(("DLPACK_", "FLAG_"))
    }
    checks = [f"int({their}) == int({our})" for their, our in (pairs | RENAMED).items()]
    # A later minor version may add enumerators.
    checks += [
        "DLPACK_MINOR_VERSION >= DLS_DLPACK_MINOR",
        f"DLPACK_MINOR_VERSION > 4 || {len(pairs)} == {len(theirs)}",
    ]
    build(*(f"static_assert({check});" for check in checks))


def test_cast_accepts_twins_alone(build):
    accepted = [
        "DLTensor, DlsTensor",
        "DlsTensor, const DLTensor&",
        "const DLTensor*, DlsTensor*",
        "const DlsExchangeTable*, const DLPackExchangeAPI*",
    ]
    refused = [
        "DLDevice, DlsVersion",
        "DlsManagedTensor*, DLManagedTensor*",
        "DlsLegacyTensor*, DLManagedTensorVersioned*",
        "DLTensor*, const DlsTensor*",
        "DLTensor*, DlsTensor",
        "DLTensor, DlsTensor*",
        "DlsTensor*, void*",
        "DlsDevice, Swapped",
        "DlsDevice, Longer",
    ]
    build(
        "struct Swapped { int device_id, device_type; };",
        "struct Longer { int device_type, device_id, more; };",
        "template <class To, class From>",
        "concept casts = requires(From x) { dlspan::dlpack_cast<To>(x); };",
        *(f"static_assert(casts<{pair}>);" for pair in accepted),
        *(f"static_assert(!casts<{pair}>);" for pair in refused),
    )


def test_cast_keeps_values_and_a_working_deleter(build):
    library = build("""
    using dlspan::dlpack_cast;
    static_assert(dlpack_cast<DLDevice>(DlsDevice{DLS_CUDA, 3}).device_type == kDLCUDA);
    extern "C" [[gnu::visibility("default")]] int round_trip(int rank) {
      DLManagedTensorVersioned theirs{};
      theirs.dl_tensor.ndim = rank;
      theirs.deleter = [](DLManagedTensorVersioned* self) { self->dl_tensor.ndim += 1; };
      auto* ours = dlpack_cast<DlsManagedTensor*>(&theirs);
      ours->tensor.rank *= 10;
      auto* back = dlpack_cast<DLManagedTensorVersioned*>(ours);
      back->deleter(back);
      return dlpack_cast<DlsTensor>(back->dl_tensor).rank;
    }""")
    assert ctypes.CDLL(library).round_trip(4) == 41


@pytest.mark.parametrize(("header", "standard"), [("dlpack.h", "c99"), ("abi.h", "c11")])
def test_header_is_valid_c(header, standard):
    flags = [f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", f"-I{dlspan.include_dir()}"]
    command = ["cc", *flags, "-fsyntax-only", "-x", "c", "-"]
    source = f"#include <dlspan/{header}>\n"
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
