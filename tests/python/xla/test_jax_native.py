"""A kernel called as it is, under JAX's transforms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import dlspan
from support import kernels

X = np.linspace(0.5, 2, 6, dtype="float32").reshape(2, 3)


@pytest.fixture
def lib(declared):
    return declared


@pytest.mark.parametrize("framework", [None, "jax", "torch"])
def test_declared_or_registered_kernel_runs_under_every_transform(lib, framework):
    if framework:
        getattr(dlspan, framework).register(lib.plain_cube, lib.plain_cube_backward)
    cube = lib.plain_cube if framework else lib.cube
    assert_allclose(jax.jit(cube)(X), X**3, 1e-6)
    assert_allclose(jax.vmap(lambda x: cube(x, gain=2, like="jax"))(X), 2 * X**3, 1e-6)
    assert_allclose(jax.grad(lambda x: cube(x).sum())(X), 3 * X**2, 1e-6)
    mesh, spec = jax.make_mesh((1,), ("i",)), jax.P("i")
    x = jax.device_put(X, jax.NamedSharding(mesh, spec))
    assert_allclose(jax.shard_map(cube, mesh=mesh, in_specs=spec, out_specs=spec)(x), X**3, 1e-6)


def test_traced_call_returns_what_a_direct_one_does(lib):
    def calls(x):
        return lib.sine(x), lib.sine(x, sum=True), lib.twice([X.astype("float64"), x])[1]

    with jax.enable_x64():
        x = jnp.asarray(X, "float64")
        traced, direct = jax.jit(calls)(x), calls(x)
    assert jax.tree.structure(traced) == jax.tree.structure(direct)
    jax.tree.map(assert_allclose, traced, direct)


def test_declared_vectorized_makes_one_call(lib):
    assert_allclose(jax.vmap(lib.scale, (0, None))(X, X[0]), X * X[0])
    assert lib.take_call_count() == 1


def test_what_cannot_be_traced_names_the_remedy(lib):
    with pytest.raises(TypeError, match=r"plain_cube.*dlspan::pure.*dlspan\.jax\.register"):
        jax.jit(lib.plain_cube)(X)
    with pytest.raises(TypeError, match="changes total, and JAX's arrays are immutable"):
        jax.jit(lib.add_to)(X, X)
    with pytest.raises(TypeError, match="like"):
        jax.jit(lambda x: lib.cube(x, like="numpy"))(X)
    with pytest.raises(NotImplementedError, match="no backward"):
        jax.grad(lambda x: lib.pure_cube(x).sum())(X)
    dlspan.torch.register(lib.plain_cube, side_effects=True)
    with pytest.raises(TypeError, match="side effects"):
        jax.jit(lib.plain_cube)(X)


@pytest.mark.parametrize("kind", ["declared", "Function", "Python"])
def test_second_derivative_where_the_backward_has_a_backward(lib, kind):
    backward = {
        "declared": lib.cube_backward,
        "Function": dlspan.jax.register(lib.plain_cube_backward, lib.cube_second),
        "Python": lambda grad_y, x, gain: 3 * gain * x**2 * grad_y,
    }[kind]
    cube = dlspan.jax.register(lib.plain_cube, backward)
    with jax.enable_x64():
        check_grads(lambda x: cube(x, 2.0), (X.astype("float64"),), 2, modes=["rev"])


def test_gradient_that_a_backward_in_python_leaves_out_raises(lib):
    scale = dlspan.jax.register(lib.scale, lambda grad_y, w: {"grad_x": grad_y * w})
    assert_allclose(jax.grad(lambda x: scale(x, X[1]).sum())(X[0]), X[1])
    with pytest.raises(NotImplementedError, match="gave no grad_w"):
        jax.grad(lambda w: scale(X, w).sum())(X[0])


def test_equal_kernels_share_one_function(lib):
    function = dlspan.jax.register(lib.cube)
    other = dlspan.load(kernels("declared"))
    assert dlspan.jax.register(other.cube, other.cube_backward) is function
    assert pickle.loads(pickle.dumps(function)) is function
    assert dlspan.jax.register(other.cube, vectorized=True) is not function
    assert dlspan.jax.register(other.cube, other.plain_cube_backward) is not function


def test_kernel_that_is_registered_anew_is_traced_anew(lib):
    for gain in (2.0, 5.0):
        dlspan.jax.register(lib.plain_cube, lambda grad_y, gain_=gain: gain_ * grad_y)
        assert jax.grad(jax.jit(lib.plain_cube))(X[0, 0]) == gain


def test_backward_in_python_runs_anew_for_each_eager_gradient(lib):
    gains = [2.0, 5.0]
    cube = dlspan.jax.register(lib.plain_cube, lambda grad_y: gains.pop() * grad_y)
    assert [jax.grad(cube)(X[0, 0]) for _ in range(2)] == [5, 2]
