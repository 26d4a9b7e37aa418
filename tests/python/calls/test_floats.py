"""dlspan/floats.hpp against ml_dtypes and NumPy."""

import ctypes
import shutil

import ml_dtypes
import numpy as np
import pytest

import dlspan

# Each name with its DLPack code.
CODES = {
    "half": 2,
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
    "float6_e2m3fn": 15,
    "float6_e3m2fn": 16,
    "float4_e2m1fn": 17,
}
PADDED = 0x80

SOURCE = r"""
#include <dlspan/floats.hpp>
using namespace dlspan;
using float32 = float;
using float64 = double;
using int32 = std::int32_t;
using int64 = std::int64_t;
using uint64 = std::uint64_t;

#define MAP(name, From, To, ...)                                                            \
  extern "C" [[gnu::visibility("default")]] void name(const From* in, To* out, int n) {     \
    for (int i = 0; i < n; ++i) out[i] = [](From x) -> To { __VA_ARGS__; }(in[i]);          \
  }
#define ENCODE(T, From) MAP(T##_from_##From, From, T, return x)
#define CHECK(T, code, width)                                                               \
  static_assert(std::is_trivial_v<T> && sizeof(T) == itemsize(dtype_of<T>));                \
  static_assert(dtype_of<T> == DType{code, width, 1});                                      \
  static_assert(T(2) * T(2.0) == T::from_bits(T(4.0F).bits()));                             \
  ENCODE(T, float32) ENCODE(T, float64) ENCODE(T, int32) ENCODE(T, int64) ENCODE(T, uint64) \
  ENCODE(T, bfloat16)                                                                       \
  MAP(T##_decode, T, float, return x)                                                       \
  MAP(T##_compound, T, T, const T y = x; x *= y; x += 1; x /= 3.0F; return x -= y)          \
  MAP(T##_limit, int, T, using L = std::numeric_limits<T>;                                  \
      return x == 0 ? L::max() : x == 1 ? L::lowest() : x == 2 ? L::min() : x == 3          \
          ? L::epsilon() : x == 4 ? L::infinity() : L::quiet_NaN())

static_assert(dtype_of<float4_e2m1fn_x2> == DType{17, 4, 2});
static_assert(std::is_trivial_v<float4_e2m1fn_x2> && sizeof(float4_e2m1fn_x2) == 1);
MAP(first, float4_e2m1fn_x2, float, return x[0])
MAP(second, float4_e2m1fn_x2, float, return x[1])
MAP(swap_lanes, std::uint8_t, float4_e2m1fn_x2, auto pair = float4_e2m1fn_x2::from_bits(x);
    return {pair[1], pair[0]})
"""

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
every_type = pytest.mark.parametrize("name", CODES)


def dtype_of(name):
    return np.dtype(np.float16 if name == "half" else getattr(ml_dtypes, name))


def every_value(name):
    dtype = dtype_of(name)
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)


def ties(name):
    """The points halfway between neighbours, with the thresholds of overflow and underflow."""
    values = np.unique(np.abs(every_value(name).astype(np.float64)))
    values = values[np.isfinite(values)]
    values = np.array([0, *values, 2 * values[-1] - values[-2], 2 * values[-1]])
    halves = (values[:-1] + values[1:]) / 2
    return np.concatenate([halves, -halves])


def assert_same(actual, expected):
    """Equal bits, except that any NaN equals any other."""
    nan = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), nan)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~nan], expected.view(bits)[~nan])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    lines = [SOURCE]
    for name, code in CODES.items():
        width = ml_dtypes.finfo(dtype_of(name)).bits
        lines.append(f"CHECK({name}, {code | PADDED if width < 8 else code}, {width})")
    flags = ["-O1", "-Wall", "-Wextra", "-Werror"]
    path = dlspan.build("\n".join(lines), flags=flags, cache_dir=tmp_path_factory.mktemp("cache"))
    library = ctypes.CDLL(path)

    def call(function, values, dtype):
        out = np.empty(len(values), dtype)
        library[function](values.ctypes, out.ctypes, len(values))
        return out

    return call


def encode(run, name, values):
    return run(f"{name}_from_{values.dtype}", values, dtype_of(name))


@every_type
def test_every_code_decodes(run, name):
    values = every_value(name)
    assert_same(run(f"{name}_decode", values, np.float32), values.astype(np.float32))


@every_type
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_exact_values_ties_neighbours_and_extremes_encode(run, name, source):
    info = np.finfo(source)
    extremes = np.array([0, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan])
    points = np.concatenate([every_value(name).astype(float), ties(name), extremes, -extremes])
    points = points.astype(source)
    values = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    assert_same(encode(run, name, values), values.astype(dtype_of(name)))


@every_type
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_random_values_encode(run, name, source):
    random = np.random.default_rng(0)
    scaled = random.normal(size=100_000) * 2.0 ** random.integers(-26, 18, 100_000)
    values = np.concatenate([np.frombuffer(random.bytes(800_000), source), scaled.astype(source)])
    assert_same(encode(run, name, values), values.astype(dtype_of(name)))


@every_type
@pytest.mark.parametrize("source", ["int32", "int64", "uint64"])
def test_integers_round_once(run, name, source):
    info = np.iinfo(source)
    centres = [int(tie) for tie in ties(name) if tie == int(tie) and info.min < tie < info.max]
    integers = [*range(max(info.min, -40), 40), info.min, info.max]
    nearby = list(map(float, integers))
    for step in (-1, 0, 1):
        integers += [centre + step for centre in centres]
        # Where a double cannot hold the integer, the next double lies on the same side of the tie.
        nearby += [c + step * max(1.0, abs(np.spacing(float(c)))) for c in centres]
    actual = encode(run, name, np.array(integers, source))
    assert_same(actual, np.array(nearby).astype(dtype_of(name)))


@every_type
def test_one_narrow_type_converts_to_another(run, name):
    values = every_value("bfloat16")
    assert_same(encode(run, name, values), values.astype(np.float32).astype(dtype_of(name)))


@every_type
def test_compound_assignment_rounds_each_step(run, name):
    values = every_value(name)
    y = values.astype(np.float32)
    expected = values
    for operation, operand in [(np.multiply, y), (np.add, 1), (np.divide, 3), (np.subtract, y)]:
        expected = operation(expected.astype(np.float32), operand).astype(values.dtype)
    assert_same(run(f"{name}_compound", values, values.dtype), expected)


@every_type
def test_limits(run, name):
    info = ml_dtypes.finfo(dtype_of(name))
    values = every_value(name).astype(float)
    infinity = np.inf if np.isinf(values).any() else values[0]
    nan = np.nan if np.isnan(values).any() else 0
    expected = [info.max, info.min, info.smallest_normal, info.eps, infinity, nan]
    actual = run(f"{name}_limit", np.arange(6, dtype=np.int32), dtype_of(name))
    np.testing.assert_array_equal(actual.astype(float), [float(limit) for limit in expected])


def test_packed_pair_has_its_first_value_in_the_low_bits(run):
    pairs = np.arange(256, dtype=np.uint8)
    values = every_value("float4_e2m1fn").astype(np.float32)
    assert_same(run("first", pairs, np.float32), values[pairs % 16])
    assert_same(run("second", pairs, np.float32), values[pairs // 16])
    np.testing.assert_array_equal(run("swap_lanes", pairs, np.uint8), pairs << 4 | pairs >> 4)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_every_type_compiles_in_device_code(tmp_path):
    source = """
    #include <dlspan/floats.hpp>
    template <class T>
    __global__ void use(T* x, float f, double d, long n, dlspan::float4_e2m1fn_x2* pair) {
      x[0] = f, x[1] = d, x[2] = n, x[3] = std::numeric_limits<T>::lowest();
      x[4] += x[5];
      pair[0] = {f, pair[1][1]};
    }
    extern "C" [[gnu::visibility("default")]] void* kernels[];
    """
    kernels = ", ".join(f"(void*)use<dlspan::{name}>" for name in CODES)
    source += f"void* kernels[] = {{{kernels}}};"
    path = dlspan.build(source, cuda=True, flags=["-Werror=all-warnings"], cache_dir=tmp_path)
    assert all((ctypes.c_void_p * len(CODES)).in_dll(ctypes.CDLL(path), "kernels"))
