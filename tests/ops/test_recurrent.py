"""RNN, GRU and LSTM."""

import numpy as np
import onnx
import pytest
from helpers import assert_close, check, kernels_run, model, reference

import wgrt
from wgrt import errors

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = 'direction = "bidirectional"'
FEATURES = 6


class Layer:
    """A model with random weights. With `full` it has every optional input."""

    def __init__(self, op, units, attributes="", full=False, kind="float"):
        self.rng, self.units, self.full = np.random.default_rng(0), units, full
        self.dtype = np.float32 if kind == "float" else np.dtype(kind)
        self.directions, self.states = 1 + (BOTH in attributes), ["h", "c"] if op == "LSTM" else ["h"]
        rows = GATES[op] * units
        shapes = {"w": (rows, FEATURES), "r": (rows, units)}
        inputs, names = [f"{kind}[?,?,{FEATURES}] x"], ["x", "w", "r"]
        if full:
            shapes |= {"b": (2 * rows,)} | ({"p": (3 * units,)} if op == "LSTM" else {})
            inputs += ["int32[?] lengths", *(f"{kind}[?,?,{units}] {name}" for name in self.states)]
            names += ["b", "lengths", *self.states, *["p"] * (op == "LSTM")]
        weights = {
            name: self.normal(self.directions, *shape, scale=shape[-1] ** -0.5) for name, shape in shapes.items()
        }
        outputs = [f"{kind}[?,?,?,?] y", *(f"{kind}[?,?,?] last_{name}" for name in self.states)]
        listed = ", ".join(filter(None, [f"hidden_size = {units}", attributes]))
        node = f"{', '.join(output.split()[1] for output in outputs)} = {op}<{listed}>({', '.join(names)})"
        self.data = model(f"({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {node} }}", **weights)

    def normal(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(self.dtype)

    def feeds(self, steps, batch):
        feeds = {"x": self.normal(steps, batch, FEATURES)}
        if self.full:
            feeds |= {name: self.normal(self.directions, batch, self.units) for name in self.states}
            feeds["lengths"] = np.int32([steps, steps // 2, 0, 1][:batch])
        return feeds


CELLS = [("RNN", ""), ("GRU", ""), ("GRU", ", linear_before_reset = 1"), ("LSTM", "")]


@pytest.mark.parametrize(("op", "attributes"), CELLS)
def test_every_input(every_device, op, attributes):
    layer = Layer(op, 37, BOTH + attributes, full=True)
    check(layer.data, layer.feeds(9, 4), layer.feeds(1, 1), providers=every_device)


@pytest.mark.parametrize(("op", "units"), [("LSTM", 1), ("GRU", 32), ("LSTM", 128), ("GRU", 257), ("RNN", 1030)])
def test_every_way_to_share_out_the_units(both_drivers, op, units):
    layer = Layer(op, units, 'direction = "reverse"')
    check(layer.data, layer.feeds(4, 2), providers=both_drivers)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", "clip = 0.4, input_forget = 1"),
        ("GRU", "clip = 0.4"),
        ("RNN", 'clip = 0.4, activations = ["Relu"]'),
        (
            "LSTM",
            f"""{BOTH}, activations = ["HardSigmoid", "Softsign", "ScaledTanh", "Sigmoid", "Elu", "Affine"],
            activation_alpha = [0.3, 0.9, 0.7, 0.5], activation_beta = [0.4, 1.1, 0.1]""",
        ),
        ("GRU", 'activations = ["Sigmoid", "LeakyRelu"], activation_alpha = [0.2]'),
    ],
)
def test_attributes(device, op, attributes):
    layer = Layer(op, 8, attributes, full=True)
    check(layer.data, layer.feeds(5, 2), providers=device)


def test_batch_first(device):
    layer, turned = (Layer("LSTM", 5, f"{BOTH}, layout = {layout}", full=True) for layout in (0, 1))
    feeds = layer.feeds(6, 3)
    y, h, c = reference(layer.data).run(None, feeds)
    feeds = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feeds.items()}
    results = wgrt.InferenceSession(turned.data, providers=device).run(None, feeds)
    for got, want in zip(results, [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)], strict=True):
        assert_close(got, want)


def test_float16(both_drivers):
    layer = Layer("LSTM", 16, full=True, kind="float16")
    check(layer.data, layer.feeds(20, 2), providers=both_drivers)


def test_a_long_sequence_is_one_launch(both_drivers):
    layer = Layer("LSTM", 64)
    feeds = layer.feeds(1500, 1)
    assert kernels_run(check(layer.data, feeds, providers=both_drivers), layer.feeds(30, 1)).count("recurrence") == 1


def test_no_steps(device):
    layer = Layer("GRU", 4)
    y, h = wgrt.InferenceSession(layer.data, providers=device).run(None, layer.feeds(0, 2))
    assert (y.shape, h.shape, h.any()) == ((0, 1, 2, 4), (1, 2, 4), False)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_out_of_range_names_the_node(device, length):
    layer = Layer("RNN", 4, full=True)
    with pytest.raises(errors.InvalidArgument, match="RNN"):
        wgrt.InferenceSession(layer.data, providers=device).run(
            None, layer.feeds(3, 1) | {"lengths": np.int32([length])}
        )


@pytest.mark.parametrize("attributes", ['direction = "up"', 'activations = ["Tanh", "Cube"]', "clip = -1.0", "x = 1"])
def test_an_invalid_attribute_is_refused_at_load(device, attributes):
    with pytest.raises(errors.InvalidGraph, match="GRU"):
        wgrt.InferenceSession(Layer("GRU", 4, attributes).data, providers=device)


def test_quantised_weights(device):
    rng = np.random.default_rng(0)
    w, r = (rng.integers(-127, 128, (1, n, 32), np.int8) for n in (FEATURES, 8))
    scales = rng.uniform(0.001, 0.004, (1, 32)).astype(np.float32)
    ends = f"(float[5,2,{FEATURES}] x) => (float[5,1,2,8] y)"
    node = 'y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 8>(x, w, r, "", "", "", "", "", s, z, s, z)'
    quantised = model(f"{ends} {{ {node} }}", w=w, r=r, s=scales, z=np.zeros((1, 32), np.int8))
    real = model(
        f"{ends} {{ y = LSTM<hidden_size = 8>(x, w, r) }}", w=(w * scales).swapaxes(1, 2), r=(r * scales).swapaxes(1, 2)
    )
    feeds = {"x": rng.standard_normal((5, 2, FEATURES), np.float32)}
    (got,) = wgrt.InferenceSession(quantised, providers=device).run(None, feeds)
    assert_close(got, reference(real).run(None, feeds)[0])


@pytest.mark.parametrize(("op", "attributes"), CELLS)
def test_constant_inputs_give_the_same_on_the_host(device, op, attributes):
    layer = Layer(op, 9, BOTH + attributes, full=True)
    proto = onnx.load_from_string(layer.data)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in layer.feeds(3, 4).items())
    del proto.graph.input[:]
    assert "recurrence" not in kernels_run(check(proto.SerializeToString(), {}, providers=device), {})


def test_float64_keeps_its_precision(device):
    w, r, x = np.float64([[[0.3]]]), np.float64([[[0.7]]]), np.float64([[[0.1]], [[0.2]]])
    data = model("(double[2,1,1] x) => (double[2,1,1,1] y) { y = RNN<hidden_size = 1>(x, w, r) }", w=w, r=r)
    (y,) = wgrt.InferenceSession(data, providers=device).run(None, {"x": x})
    np.testing.assert_allclose(y[1], np.tanh(0.06 + 0.7 * np.tanh(0.03)), rtol=1e-14)
