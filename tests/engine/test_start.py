"""What makes a start quick leaves the interpreter as it was."""

import gc
import sys

import pytest
from helpers import model, python

import wgrt
from wgrt.haste import hurrying


def test_the_graph_and_the_engine_are_left_to_be_imported_while_the_device_opens():
    loaded = python("import sys, wgrt; print(*sys.modules)").stdout.split()
    assert "wgrt.session.inference" in loaded
    assert not {"wgrt.ir.symbolic", "wgrt.engine", "wgpudawn"}.intersection(loaded)


@pytest.mark.parametrize("collecting", [True, False])
def test_opening_a_model_restores_the_interpreter(collecting, device, request):
    collections, interval = [], sys.getswitchinterval()
    request.addfinalizer(gc.enable)
    (gc.enable if collecting else gc.disable)()
    gc.callbacks.append(lambda *event: collections.append(event))
    request.addfinalizer(gc.callbacks.pop)
    wgrt.InferenceSession(model("(float[N] x) => (y) { y = Neg(x) }"), providers=device)
    with pytest.raises(wgrt.InvalidProtobuf):
        wgrt.InferenceSession(b"not a model", providers=device)
    assert (gc.isenabled(), bool(collections), sys.getswitchinterval()) == (collecting, collecting, interval)


def test_collection_stays_on_when_another_thread_resumes_it_just_as_a_compile_starts(monkeypatch):
    monkeypatch.setattr(gc, "isenabled", lambda: False)  # as it was an instant before
    with hurrying():
        pass
    monkeypatch.undo()
    assert gc.isenabled()


def test_a_child_that_is_forked_while_a_model_opens_gets_the_interpreter_as_it_was():
    done = python("""
        import gc, os, sys
        from wgrt.haste import hurrying

        sys.setswitchinterval(0.004)
        with hurrying():
            if os.fork() == 0:
                print(gc.isenabled(), sys.getswitchinterval(), flush=True)
                os._exit(0)
        os.wait()
    """)
    assert done.stdout.split() == ["True", "0.004"]


def test_a_session_on_an_open_device_loads_no_other_driver():
    done = python("""
        import sys, wgrt
        from helpers import model

        data = model("(float[N] x) => (y) { y = Neg(x) }")
        first = wgrt.InferenceSession(data, providers=[("WebGpuExecutionProvider", {"driver": "wgpu"})])
        wgrt.InferenceSession(data)
        print("wgpu" in sys.modules, "wgpudawn" in sys.modules)
    """)
    assert done.stdout.split() == ["True", "False"]
