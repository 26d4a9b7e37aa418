"""The result of a direct call on a JAX array."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dlspan
from support import OLD_JAX, kernels, run_python

pytestmark = pytest.mark.readers

LAYOUTS = ["row_major"] if OLD_JAX else ["row_major", "column_major"]


@pytest.fixture(
    params=[f"{way}_{layout}" for way in ("declared", "returned") for layout in LAYOUTS]
)
def copy(request):
    return kernels("results")[request.param]


@pytest.fixture
def compilations():
    """JAX's reports of tracing, lowering and compiling."""
    if OLD_JAX:
        pytest.skip("a listener cannot be removed")
    events = []

    def listen(event, _duration, **_details):
        if event.startswith("/jax/core/compile/"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_new_shape_or_value_compiles_nothing(copy, compilations):
    values = [np.full(shape, n, "f") for n, shape in enumerate([(2, 2), (2, 2), (7, 13), (1, 31)])]
    arrays = [jax.device_put(each) for each in values]
    jax.clear_caches()
    compilations.clear()
    results = [copy(array).block_until_ready() for array in arrays]
    assert compilations == []
    for result, expected in zip(results, values, strict=True):
        assert_array_equal(result, expected, strict=True)
    # The listener does hear a compilation.
    jnp.negative(arrays[2])
    assert compilations != []


def facts(array):
    return type(array), array.aval, array.sharding, array.committed, array.format.layout


@pytest.mark.parametrize("shape", [(3, 5), (1, 1), (0, 5)])
def test_result_is_the_array_that_from_dlpack_gives(copy, shape):
    """The public function is the model for both kinds of reader."""
    values = np.arange(np.prod(shape), dtype="f").reshape(shape)
    result = copy(jnp.array(values))
    assert facts(result) == facts(jax.dlpack.from_dlpack(copy(dlspan.view(values))))
    assert_array_equal(jax.jit(jnp.negative)(result), -values, strict=True)


def test_result_inside_a_trace_is_a_concrete_array(copy):
    values = np.ones((2, 3), "f")
    x, made = jnp.array(values), []
    total = jax.jit(lambda z: made.append(copy(x)) or z + made[0])(x)
    assert not isinstance(made[0], jax.core.Tracer)
    assert_array_equal(total, 2 * values)


@pytest.mark.skipif(not OLD_JAX, reason="this JAX has the adapter")
def test_adapter_refuses_an_old_jax_and_leaves_it_working():
    script = """
        import dlspan.jax, jax, pytest
        with pytest.raises(ImportError, match="needs JAX 0.10"):
            dlspan.jax.register
        print(jax.numpy.ones(2).sum())
    """
    assert run_python(script) == "2.0\n"
