"""An RTRL learner as an object: restarted, copied, pickled and interrupted."""

import copy
import pickle

import numpy as np
import pytest

import srngen
from srngen import InputError
from srngen.online.tangents import Tangents
from tests.support.calls import Caller, assert_close, assert_same
from tests.support.command import python

B = 2


@pytest.fixture
def run(backend):
    return Caller(backend, "elman", sizes={"X": 2, "H": 3, "Y": 2})


def advance(run, online, steps, lengths, seed=0):
    inputs = {"x": np.random.default_rng(seed).standard_normal((steps, B, 2))}
    return run.get(online.advance(run.put(run.init(seed)), run.put(inputs), lengths))


def standing(run, online):
    gradient = online.gradient(run.put({"y": np.ones((B, 2))}), online.state)
    return {"state": run.get(online.state), "gradient": run.get(gradient)}


@pytest.mark.parametrize(("steps", "lengths"), [(3, [0, 3]), (1, [0, 1]), (0, [0, 0])])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_restart_leaves_nothing_behind(run, steps, lengths, elsewhere):
    used, new = run.net.rtrl(B), run.net.rtrl(B)
    advance(run, used, 3, [3, 3], seed=1)
    used.state = None
    with pytest.raises(InputError, match="call advance first"):
        used.gradient({})
    for online in used, new:
        online.state = run.put({"h": np.full((B, 3), 0.5)}) if elsewhere else None
        advance(run, online, steps, lengths)
    assert_same(standing(run, used), standing(run, new))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda online: pickle.loads(pickle.dumps(online))])
def test_a_copy_goes_on_where_the_learner_was(run, duplicate):
    online = run.net.rtrl(B)
    assert duplicate(online).state is None
    # The two sequences' newest steps lie in different calls, which had different weights.
    advance(run, online, 3, [3, 2], seed=1)
    advance(run, online, 1, [1, 0], seed=2)
    twin, before = duplicate(online), standing(run, online)
    assert type(twin.state["h"]) is type(online.state["h"])
    assert_same(standing(run, twin), before)
    twin.state["h"] += 1
    outputs = advance(run, twin, 2, [0, 2])
    assert_same(standing(run, online), before)
    online.state["h"] += 1
    assert_same(advance(run, online, 2, [0, 2]), outputs)
    assert_same(standing(run, twin), standing(run, online))


def test_a_pickled_learner_goes_on_in_another_process_and_on_other_kernels(tmp_path):
    net = srngen.compile("elman", {"X": 2, "H": 3, "Y": 2}, dtype="float64")
    online, params, inputs = net.rtrl(B), net.init(), {"x": np.ones((3, B, 2))}
    online.advance(params, inputs)
    (tmp_path / "learner").write_bytes(pickle.dumps((online, params, inputs)))
    code = (
        "import pickle; online, *given = pickle.load(open('learner', 'rb')); online.advance(*given, [0, 2]);"
        "pickle.dump(online.gradient({}, online.state), open('gradient', 'wb'))"
    )
    assert "numpy backend" in python("-c", code, cwd=tmp_path, CC="false").stderr
    online.advance(params, inputs, [0, 2])
    assert_close(pickle.loads((tmp_path / "gradient").read_bytes()), online.gradient({}, online.state), 1e-12)


def test_a_long_call_in_parts_equals_one_that_is_whole(run, monkeypatch):
    whole, parts = run.net.rtrl(B), run.net.rtrl(B)
    outputs = advance(run, whole, 8, [8, 3])
    monkeypatch.setattr(whole._tangents.backend, "segment_bytes", 6 * whole._tangents.step_bytes)
    run.net._shared.tangents.cache_clear()
    assert_close(advance(run, parts, 8, [8, 3]), outputs, 1e-12)
    assert_close(standing(run, parts), standing(run, whole), 1e-12)


def test_a_call_that_is_interrupted_leaves_the_learner_as_it_was(run, monkeypatch):
    online, carry = run.net.rtrl(B), Tangents.carry
    advance(run, online, 3, [3, 2])
    before = standing(run, online)

    def interrupted(tangents, call, given):
        if call.steps == 1:
            raise KeyboardInterrupt
        return carry(tangents, call, given)

    monkeypatch.setattr(Tangents, "carry", interrupted)
    with pytest.raises(KeyboardInterrupt):
        advance(run, online, 3, [3, 3])
    assert_same(standing(run, online), before)
