"""Sessions in other processes."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller
from types import SimpleNamespace

import onnx
import pytest
from helpers import assert_close, model, normal

import wgrt
from wgrt.device.options import DeviceOptions

W, X = normal(64, 256), normal(3, 64)
PRODUCT = model("(float[N, 64] x) => (float[N, 256] y) { y = MatMul(x, w) }", w=W)


def save(folder, w=W):
    proto = onnx.load_from_string(model("(float[N, 64] x) => (float[N, 256] y) { y = MatMul(x, w) }", w=w))
    for name in ("model.onnx", "weights"):
        (folder / name).unlink(missing_ok=True)
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def test_a_spawned_worker_runs_the_session_by_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(PRODUCT)
    session = wgrt.InferenceSession("model.onnx")
    assert len(pickle.dumps(session)) < W.nbytes / 10
    monkeypatch.chdir(tmp_path.parent)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        (y,) = pool.submit(methodcaller("run", None, {"x": X}), session).result()
    assert_close(y, X @ W)


class Tagged(wgrt.InferenceSession):
    def __init__(self, tag, *args):
        super().__init__(*args)
        self.tag = tag


def test_the_copy_has_its_class_and_the_options_that_it_was_opened_with(device):
    options = wgrt.SessionOptions()
    options.add_free_dimension_override_by_name("N", 3)
    options.add_initializer("w", wgrt.OrtValue.ortvalue_from_numpy(2 * W))
    session = Tagged("mine", PRODUCT, options, device)
    options.add_free_dimension_override_by_name("N", 9)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(session))))
    assert (type(copy), copy.tag, copy.get_inputs()[0].shape) == (Tagged, "mine", [3, 64])
    assert copy._context is session._context
    assert_close(copy.run(None, {"x": X})[0], 2 * X @ W)


def test_the_copy_opens_the_adapter_of_its_own_process(fresh_device, monkeypatch):
    data = pickle.dumps(wgrt.InferenceSession(PRODUCT, providers=fresh_device()))
    monkeypatch.setenv("WGRT_ADAPTER_INDEX", "99")
    copy = pickle.loads(data)  # which opens nothing
    with pytest.raises(wgrt.DeviceError, match="adapter_index is 99"):
        copy.run(None, {"x": X})
    copy.set_providers(fresh_device(adapter_index=0, driver="wgpu"))
    assert_close(copy.run(None, {"x": X})[0], X @ W)
    assert copy._context.driver.name == "wgpu"


def test_in_a_ray_worker_the_default_adapter_is_the_one_that_ray_gave(monkeypatch):
    def index(gpus, **given):
        monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: True, get_gpu_ids=lambda: gpus))
        return DeviceOptions.resolve(given).adapter_index

    monkeypatch.setenv("WGRT_ADAPTER_INDEX", "7")
    assert (index(["3", "4"]), index([2]), index([]), index([2], adapter_index=1)) == (3, 2, 7, 1)
    with pytest.raises(wgrt.DeviceError, match="by number"):
        index(["GPU-5d1c"])


@pytest.mark.parametrize("changed", ["model.onnx", "weights"])
def test_the_copy_refuses_files_that_have_changed(changed, device, tmp_path):
    data = pickle.dumps(wgrt.InferenceSession(save(tmp_path), providers=device))
    save(tmp_path)
    assert_close(pickle.loads(data).run(None, {"x": X})[0], X @ W)
    save(tmp_path, -W) if changed == "weights" else (tmp_path / changed).write_bytes(PRODUCT)
    with pytest.raises(wgrt.InvalidGraph, match=f"{changed} has changed since the session was pickled"):
        pickle.loads(data).run(None, {"x": X})


def test_a_device_does_not_pickle(device, fresh_device):
    given = wgrt.InferenceSession(PRODUCT, providers=device)._context.device
    with pytest.raises(wgrt.InvalidArgument, match="cannot be pickled"):
        pickle.dumps(wgrt.InferenceSession(PRODUCT, providers=fresh_device(device=given)))
