"""A gradient through a tensor over an object's state is right, or something raises."""

import gc
import weakref

import numpy as np
import pytest
import torch

import dlspan
from support import kernels

pytestmark = pytest.mark.readers

STALE = "modified by an inplace operation"
RECORDED = "autograd has recorded a write"


def ones():
    return torch.ones(4, dtype=torch.float64)


@pytest.fixture
def states():
    return dlspan.load(kernels("states"), results="torch")


@pytest.fixture
def weight():
    return ones().requires_grad_()


MAKERS = {
    "its own": lambda states: states.Owning(),
    "torch's": lambda states: states.Keeping(ones()),
    "numpy's": lambda states: states.Keeping(np.ones(4)),
}


@pytest.fixture(params=MAKERS.values(), ids=MAKERS)
def holder(request, states):
    return request.param(states)


@pytest.mark.parametrize("save", [lambda x: x, lambda x: x[:], torch.detach])
def test_a_graph_on_the_state_notices_a_method(holder, weight, save):
    loss = save(holder.state) @ weight
    holder.halve()
    with pytest.raises(RuntimeError, match=STALE):
        loss.backward()
    (holder.state @ weight).backward()
    assert weight.grad.tolist() == [0.5] * 4


def test_a_graph_from_a_callback_notices_the_rest_of_the_method(holder, weight):
    state, losses = holder.state, []
    holder.halve_after(lambda: losses.append(state @ weight))
    with pytest.raises(RuntimeError, match=STALE):
        losses[0].backward()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_graph_notices_a_write_through_another_result(holder, weight, mode):
    loss = holder.state @ weight
    with mode():
        holder.state.zero_()
    with pytest.raises(RuntimeError, match=STALE):
        loss.backward()


def test_reading_properties_spoils_no_graph(holder, weight):
    loss = holder.state @ weight + holder.rate * (holder.state @ weight)
    assert holder.rate == 0.5
    loss.backward()
    assert weight.grad.tolist() == [1.5] * 4


def test_a_result_from_inference_mode_counts_as_any_other(holder, weight):
    with torch.inference_mode():
        earlier = holder.state
        assert torch.is_inference_mode_enabled()
    (holder.state @ weight).backward()
    assert weight.grad.tolist() == earlier.tolist()
    loss = holder.state @ weight
    with torch.inference_mode():
        earlier.zero_()
    with pytest.raises(RuntimeError, match=STALE):
        loss.backward()


@pytest.mark.parametrize(
    "transform", [torch.func.grad, lambda f: lambda x: torch.vmap(f)(torch.diag(x))]
)
def test_a_transform_takes_the_state_as_a_constant(holder, transform):
    holder.halve()
    assert transform(lambda x: holder.state @ x)(ones()).tolist() == [0.5] * 4


def test_compiled_code_saves_the_state_with_its_version(holder, weight):
    loss = torch.compile(lambda x: (holder.state * x).sum(), backend="aot_eager")(weight)
    holder.halve()
    with pytest.raises(RuntimeError, match=STALE):
        loss.backward()


def test_the_state_may_be_a_leaf(holder):
    state = holder.state.requires_grad_()
    for _ in range(2):
        holder.halve()
        (state**2).sum().backward()
    assert state.grad.tolist() == [1.5] * 4


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:]])
def test_a_recorded_write_to_the_state_is_refused(holder, weight, part):
    with pytest.raises(RuntimeError, match="created in no_grad mode"):
        part(holder.state).mul_(2 * weight[0])
    part(holder.state).mul_(3)
    assert holder.state[-1] == 3
    assert torch.is_grad_enabled()


def test_a_const_method_leaves_an_objects_own_memory_alone(states, weight):
    owning = states.Owning()
    (torch.cat([owning.part(0) * weight[:2], owning.part(2) * weight[2:]])).sum().backward()
    assert weight.grad.tolist() == [1] * 4


@pytest.mark.parametrize("how", ["made together", "twin"])
def test_an_object_that_may_share_the_memory_counts_too(states, weight, how):
    owning, state = states.Owning.with_state()
    loss = state @ weight
    (owning.twin() if how == "twin" else owning).halve()
    with pytest.raises(RuntimeError, match=STALE):
        loss.backward()


def twin(states):
    first = states.Owning()
    return first, first.twin()


def siblings(states):
    parent = states.Owning()
    return parent.twin(), parent.twin().twin()


def follower(states):
    first, second = states.Owning(), states.Owning()
    second.follow(first)
    return first, second


def merged(states):
    (first, one), (second, other) = siblings(states), follower(states)
    other.follow(one)
    second.follow(other)
    return first, second


@pytest.mark.parametrize(
    "relate", [twin, siblings, follower, merged, lambda states: states.Owning.twins()]
)
@pytest.mark.parametrize("order", [1, -1])
def test_objects_that_met_before_the_state_was_read_count_too(states, weight, relate, order):
    shown, changed = relate(states)[::order]
    for expected in (0.5, 0.25):
        loss = shown.state @ weight
        changed.halve()
        assert shown.state[0] == expected
        with pytest.raises(RuntimeError, match=STALE):
            loss.backward()
        del loss


def test_families_that_merge_keep_both_counters(states, weight):
    first, second = states.Owning(), states.Owning()
    old = second.twin()
    losses = [first.state @ weight, old.state @ weight]
    second.follow(first)
    losses = [first.state @ weight, old.state @ weight, *losses]
    second.halve()
    for loss in losses:
        with pytest.raises(RuntimeError, match=STALE):
            loss.backward()


def test_objects_that_were_only_read_together_stay_apart(states, weight):
    first, second = states.Owning(), states.Owning()
    assert first.equals(second)
    loss = first.state @ weight
    second.halve()
    loss.backward()
    assert weight.grad.tolist() == [1] * 4


@pytest.mark.parametrize("through", ["twin", "thread_safe"])
def test_a_callback_may_be_the_first_to_read_the_state(states, weight, through):
    owning, losses = states.Owning(), []
    halve_after = owning.twin().halve_after if through == "twin" else owning.halve_safely_after
    halve_after(lambda: losses.append(owning.state @ weight))
    with pytest.raises(RuntimeError, match=STALE):
        losses[0].backward()


@pytest.mark.parametrize("make", [ones, lambda: np.ones(4)])
def test_a_const_method_counts_as_writing_what_the_object_keeps(states, weight, make):
    keeping = states.Keeping(make())
    loss = keeping.state @ weight
    keeping.halve_as_const()
    with pytest.raises(RuntimeError, match=STALE):
        loss.backward()


def test_results_that_only_share_with_each_other_are_ordinary(states, weight):
    owning = states.Owning()
    first, second = owning.new_halves()
    loss = first @ weight[:2]
    owning.halve()
    (loss + second.mul_(weight[2:]).sum()).backward()
    assert weight.grad.tolist() == [1] * 4


def test_an_object_takes_its_own_state_and_recorded_tensors_as_arguments(states, weight):
    owning = states.Owning()
    state = owning.state
    owning.assign(state)
    owning.assign(2 * weight)
    assert state.tolist() == [2] * 4


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_the_state_outlives_its_object(states, make):
    holder = make(states)
    state = holder.state[1:]
    holder.halve()
    del holder
    gc.collect()
    assert state.tolist() == [0.5] * 3


@pytest.mark.parametrize("name", ["Keeping", "Reading"])
@pytest.mark.parametrize("is_slice", [False, True])
def test_a_recorded_write_to_a_kept_tensor_is_refused(states, weight, name, is_slice):
    x = ones()
    holder = getattr(states, name)(x[:] if is_slice else x)
    use = holder.halve if name == "Keeping" else holder.sum
    x.mul_(weight)
    with pytest.raises(ValueError, match=rf"self: {RECORDED} to the state that it keeps"):
        use()
    assert x.tolist() == [1] * 4
    with torch.no_grad():
        use()
    x.detach_()
    use()
    assert x[0] == (0.25 if name == "Keeping" else 1)


def test_a_getter_refuses_a_recorded_write_too(states, weight):
    x = ones()
    reading = states.Reading(x)
    assert reading.doubled.tolist() == [2] * 4
    x.mul_(weight)
    with pytest.raises(ValueError, match=RECORDED):
        _ = reading.doubled


def test_a_recorded_write_from_a_callback_is_refused(states, weight):
    x = ones()
    with pytest.raises(ValueError, match=RECORDED):
        states.Keeping(x).halve_after(lambda: x.add_(weight))
    stored = []
    states.Keeping(ones()).lend(stored.append)
    with pytest.raises(RuntimeError, match="created in no_grad mode"):
        stored[0].add_(weight)


def test_a_tensor_that_was_kept_under_no_grad_is_as_if_detached(states, weight):
    features = 2 * weight
    with torch.no_grad():
        reading, keeping = states.Reading(features), states.Keeping(weight)
    keeping.halve()
    assert (reading.sum(), weight[0].item()) == (8, 0.5)


def test_an_object_does_not_hold_the_tensor_that_it_watches(states):
    x = ones()
    keeping, alive = states.Keeping(x), weakref.ref(x)
    del x
    assert alive() is None
    keeping.halve()
    assert keeping.state.tolist() == [0.5] * 4
