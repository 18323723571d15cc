"""ONNX Runtime's options, provider lists, asynchronous runs and DLPack."""

import logging
import threading
from queue import Queue

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import assert_close, model, normal, reference

import wgrt
from wgrt import OrtValue
from wgrt.session import environment

WEBGPU = "WebGpuExecutionProvider"
W, X = normal(8, 300), normal(3, 8)
PRODUCT = model("(float[N, 8] x) => (float[N, 300] y) { y = MatMul(x, w) }", w=W)


def run(session):
    return session.run(None, {"x": X})[0]


@pytest.fixture
def split(tmp_path):
    """The model with its weights in a file of their own."""
    onnx.save(onnx.load_from_string(PRODUCT), tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_fields_and_defaults_of_onnx_runtimes(kind):
    ours, theirs = getattr(wgrt, kind)(), getattr(onnxruntime, kind)()
    for name in (name for name in dir(theirs) if not name.startswith("_")):
        if not callable(default := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(default, "value", default), name
            setattr(ours, name, getattr(ours, name))


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda: setattr(wgrt.SessionOptions(), "enable_profile", True), AttributeError, "enable_profiling"),
        (lambda: setattr(wgrt.RunOptions(), "terminated", True), AttributeError, "terminate"),
        (lambda: wgrt.InferenceSession(PRODUCT, provider=[WEBGPU]), wgrt.InvalidArgument, "providers"),
        (lambda: wgrt.InferenceSession(PRODUCT, None, [WEBGPU], [{"enableInt46": 1}]), ValueError, "enableInt64"),
        (
            lambda: wgrt.SessionOptions().add_provider("WebGPU", {"validationmode": "full"}),
            ValueError,
            "validationMode",
        ),
        (
            lambda: wgrt.SessionOptions().add_session_config_entry("ep.webgpuexecutionprovider.deviceID", "0"),
            ValueError,
            "deviceId",
        ),
    ],
)
def test_a_misspelt_option_suggests_the_right_one(mistake, error, advice):
    with pytest.raises(error, match=f"Did you mean '{advice}'"):
        mistake()


@pytest.mark.parametrize(
    ("providers", "error", "message"),
    [
        ([(WEBGPU, {"validationMode": "some"})], wgrt.InvalidArgument, "disabled, wgpuOnly, basic, full"),
        ([(WEBGPU, {"adapterIndex": "-1"})], wgrt.InvalidArgument, "whole number"),
        ([(WEBGPU, {"kvCacheQuantizationBits": "4"})], wgrt.NotImplemented, "only 0"),
        ([(WEBGPU, "fast")], wgrt.InvalidArgument, "a name, with a dict"),
        ([None], wgrt.InvalidArgument, "a name, with a dict"),
    ],
)
def test_bad_providers(providers, error, message):
    with pytest.raises(error, match=message):
        wgrt.InferenceSession(PRODUCT, providers=providers)


def test_any_provider_list_runs_on_the_gpu(device):
    others = [
        (name, {"device_id": 3, "anything": "goes"}) for name in onnxruntime.get_all_providers() if name != WEBGPU
    ]
    session = wgrt.InferenceSession(PRODUCT, providers=[*others, *device], enable_fallback=False)
    assert_close(run(session), X @ W)
    assert session.get_providers() == session._providers == [WEBGPU, "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="Did you mean 'CUDAExecutionProvider'"):
        wgrt.InferenceSession(PRODUCT, providers=["CUDAExecutionProvidr", *device])


def test_the_options_of_onnx_runtimes_webgpu_provider_are_honoured(fresh_device, caplog):
    number = str(fresh_device()[0][1]["device_id"])
    options = wgrt.SessionOptions()
    options.add_session_config_entry("ep.webgpuexecutionprovider.storageBufferCacheMode", "lazyRelease")
    given = {"deviceId": number, "adapterIndex": "0", "powerPreference": "low-power", "enableRobustness": "1"}
    devices = [device for device in wgrt.get_ep_devices() if device.ep_name == WEBGPU]
    assert not options.has_providers()
    options.add_provider_for_devices(devices, given | {"enableGraphCapture": "1", "validationMode": "disabled"})
    session = wgrt.InferenceSession(PRODUCT, options)
    opened = session._context.options
    assert (opened.storage_pool, opened.power_preference, opened.validation) == ("lazy", "low-power", "full")
    assert options.has_providers()

    names, values = zip(*session.get_provider_options().items())
    assert wgrt.InferenceSession(PRODUCT, None, names, values)._context is session._context
    assert "left out" not in caplog.text
    tuned = wgrt.InferenceSession(PRODUCT, providers=[(WEBGPU, {"deviceId": number, "validationMode": "basic"})])
    assert tuned._context is session._context and "left out" in caplog.text
    with pytest.raises(wgrt.InvalidArgument, match="Give another device_id"):
        wgrt.InferenceSession(PRODUCT, None, [WEBGPU], [{"deviceId": number, "powerPreference": "high-performance"}])


def test_set_providers_moves_a_session_only_if_it_names_a_device(device, device_named):
    session = wgrt.InferenceSession(PRODUCT, providers=device)
    binding, plans = session.io_binding(), session._plans
    session.set_providers(["CPUExecutionProvider"], [{}])
    with pytest.raises(wgrt.DeviceError):
        session.set_providers([(WEBGPU, {"device_id": 999_999, "adapter": "no such adapter"})])
    assert session._plans is plans
    session.set_providers(device_named("wgpu"))
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0]._array.context.driver.name == "wgpu"
    assert_close(binding.copy_outputs_to_cpu()[0], X @ W)


def test_a_free_dimension_can_be_fixed(device):
    options = wgrt.SessionOptions()
    options.add_free_dimension_override_by_name("N", 3)
    options.add_free_dimension_override_by_name("absent", 5)
    session = wgrt.InferenceSession(PRODUCT, options, device)
    assert (session.get_inputs()[0].shape, session.get_outputs()[0].shape) == ([3, 8], [3, 300])
    assert_close(run(session), X @ W)
    with pytest.raises(wgrt.InvalidArgument, match=r"expects \[3, 8\]"):
        session.run(None, {"x": X[:2]})


def test_weights_that_are_given_apart_from_the_model(split, device, tmp_path, monkeypatch):
    monkeypatch.setenv("WGRT_CACHE", str(tmp_path / "cache"))

    def result(source, method, *args):
        options = wgrt.SessionOptions()
        getattr(options, method)(*args)
        return run(wgrt.InferenceSession(source, options, device))

    data, folder = split.read_bytes(), "session.model_external_initializers_file_folder_path"
    assert_close(result(data, "add_session_config_entry", folder, str(tmp_path)), X @ W)
    for k in (2, 3):
        value, file = OrtValue.ortvalue_from_numpy(k * W), (k * W).tobytes()
        assert_close(result(PRODUCT, "add_initializer", "w", value), k * X @ W)
        assert_close(result(data, "add_external_initializers", ["w"], [value]), k * X @ W)
        in_memory = "add_external_initializers_from_files_in_memory"
        assert_close(result(data, in_memory, ["weights"], [file], [len(file)]), k * X @ W)
    with pytest.raises(wgrt.InvalidArgument, match=r"'w' is float32 \[8, 300\], but was given as float32 \[300, 8\]"):
        result(PRODUCT, "add_initializer", "w", OrtValue.ortvalue_from_numpy(W.T))


@pytest.mark.parametrize("data_name", [None, "saved.data"])
def test_the_optimized_model_file_stands_alone(data_name, split, device, tmp_path):
    (tmp_path / "out").mkdir()
    options = wgrt.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "out" / "saved.onnx")
    if data_name:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", data_name)
    for _ in range(2):
        wgrt.InferenceSession(split, options, device)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"saved.onnx", data_name} - {None}
    assert_close(run(reference(options.optimized_model_filepath)), X @ W)


def test_config_entries_and_terminate(device):
    session, options = wgrt.InferenceSession(PRODUCT, providers=device), wgrt.RunOptions()
    options.add_run_config_entry("gpu_graph_id", "-1")
    assert options.get_run_config_entry("gpu_graph_id") == "-1"
    with pytest.raises(RuntimeError):
        options.get_run_config_entry("absent")
    options.terminate = True
    with pytest.raises(wgrt.Error, match="terminate"):
        session.run(None, {"x": X}, options)
    options.terminate = False
    assert_close(session.run(None, {"x": X}, options)[0], X @ W)


def test_run_async_calls_back_in_order_on_another_thread(device, caplog):
    session, calls, feeds = wgrt.InferenceSession(PRODUCT, providers=device), Queue(), {}
    session.run_async(None, {"x": X}, lambda *_: 1 / 0, None)
    for k, x in enumerate([X, X[:, :2], 2 * X]):
        feeds["x"] = x
        session.run_async(["y"], feeds, lambda *args: calls.put((*args, threading.get_ident())), k)
    del session
    outputs, tags, messages, threads = zip(*(calls.get(timeout=120) for _ in range(3)))
    assert tags == (0, 1, 2) and threading.get_ident() not in threads
    assert (messages[0], outputs[1], messages[2]) == ("", [], "") and "the model expects [N, 8]" in messages[1]
    assert_close(outputs[0][0], X @ W)
    assert_close(outputs[2][0], 2 * X @ W)
    assert "ZeroDivisionError" in caplog.text


def test_a_seed_repeats_random_operators(device, monkeypatch):
    monkeypatch.setattr(environment, "seed", None)

    def draws(seed):
        wgrt.set_seed(seed)
        session = wgrt.InferenceSession(model("() => (y) { y = RandomNormal<shape = [4]>() }"), providers=device)
        return [session.run(None, {})[0].tolist() for _ in range(2)]

    first = draws(1)
    assert first == draws(1) != draws(2) and first[0] != first[1]


def test_the_default_logger(monkeypatch):
    logger, heard = logging.getLogger("wgrt"), []
    monkeypatch.setattr(logger, "handlers", [])
    try:
        wgrt.set_default_logger_callback(lambda severity, *rest: heard.append((severity, rest[-1])), 1)
        logger.debug("one")
        logger.info("two")
        wgrt.set_default_logger_severity(3)
        logger.warning("three")
        logger.error("four")
        wgrt.set_default_logger_callback(None)
        logger.error("five")
    finally:
        logger.setLevel(logging.NOTSET)
    assert heard == [(1, "two"), (3, "four")]
    with pytest.raises(wgrt.InvalidArgument, match="from 0"):
        wgrt.set_default_logger_severity(5)


def test_dlpack_shares_host_memory_both_ways(device):
    session, y = wgrt.InferenceSession(PRODUCT, providers=device), np.zeros((3, 300), "f4")
    binding, theirs = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(X)
    binding.bind_ortvalue_input("x", OrtValue.from_dlpack(theirs.__dlpack__()))
    binding.bind_ortvalue_output("y", OrtValue.from_dlpack(y))
    session.run_with_iobinding(binding)
    assert_close(y, X @ W)
    (value,) = binding.get_outputs()
    assert np.shares_memory(np.from_dlpack(value), y) and value.__dlpack_device__() == theirs.__dlpack_device__()
    assert onnxruntime.OrtValue.from_dlpack(value).data_ptr() == y.ctypes.data
    with pytest.raises(BufferError, match="numpy"):
        np.from_dlpack(session.create_ortvalue_from_shape_and_type([2], np.float32, "webgpu"))
    with pytest.raises(wgrt.InvalidArgument, match="DLPack needs"):
        OrtValue.from_dlpack([1, 2])


def test_an_array_as_another_onnx_type():
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert (value.data_type(), value.data_ptr(), value.shape()) == ("tensor(bfloat16)", bits.ctypes.data, [3, 8])
    with pytest.raises(wgrt.InvalidArgument, match="cannot be read as"):
        OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.FLOAT)


@pytest.mark.parametrize(("dtype", "shape"), [(np.float32, [3, 8]), (np.float32, [-1, 0]), (object, [0, 8])])
def test_an_address_that_cannot_be_right_is_refused(dtype, shape, device):
    binding = wgrt.InferenceSession(PRODUCT, providers=device).io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [0, 8], 0)  # as PyTorch gives for an empty tensor
    with pytest.raises(wgrt.InvalidArgument, match="address"):
        binding.bind_input("x", "cpu", 0, dtype, shape, 0)
