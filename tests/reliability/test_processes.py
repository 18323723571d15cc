"""Forks, spawned workers and the end of a process. `program` also checks that nothing is written to standard error."""

import os

import numpy as np
import pytest
from helpers import model

NEGATE = model("(float[N] x) => (y) { y = Neg(x) }")

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")


@forks
def test_a_forked_child_gets_an_error_at_once_and_exits_as_usual(program):
    lines = program(
        """
        import gc, warnings
        from wgrt import compute
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        session, tensor = wgrt.InferenceSession("negate.onnx"), compute.tensor([1, 2])
        stop = threading.Event()

        def keep_busy():  # so that the fork comes while another thread holds locks
            while not stop.is_set():
                assert session.run(None, {"x": [2]})[0] == -2

        busy = threading.Thread(target=keep_busy)
        busy.start()
        for ending in ("holding", "dropping"):
            time.sleep(0.1)
            if os.fork() == 0:
                signal.alarm(60)
                for use in (
                    lambda: session.run(None, {"x": [1]}),
                    lambda: wgrt.InferenceSession("negate.onnx"),
                    lambda: tensor.numpy(),
                    lambda: compute.scan([1]),
                ):
                    try:
                        use()
                    except wgrt.DeviceError as error:
                        print("'spawn'" in str(error), end=" ")
                if ending == "dropping":
                    session.__dict__.clear(), tensor.__dict__.clear(), gc.collect()
                sys.exit(7)
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        stop.set(), busy.join()
        print(session.run(None, {"x": [1]})[0], tensor.numpy())
        """,
        negate=NEGATE,
    )
    assert lines == ["True True True True 7"] * 2 + ["[-1.] [1 2]"]


@forks
def test_parent_and_child_each_have_their_own_copy_of_a_large_result(program):
    lines = program(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        session = wgrt.InferenceSession("negate.onnx")
        (by_parent,), (by_child,), (reused,) = (session.run(None, {"x": np.ones(1 << 18, "f")}) for _ in range(3))
        wait, go = os.pipe()
        if os.fork() == 0:
            os.read(wait, 1)
            by_child[:] = 5
            print(np.unique(by_parent), np.unique(by_child), np.unique(reused))
            sys.exit()
        by_parent[:] = 4
        del reused
        later = [session.run(None, {"x": np.full(1 << 18, 7, "f")}) for _ in range(3)]
        os.write(go, b".")
        os.wait()
        print(np.unique(by_parent), np.unique(by_child), np.unique(later))
        """,
        negate=NEGATE,
    )
    assert lines == ["[-1.] [5.] [-1.]", "[4.] [-1.] [-7.]"]


@forks
def test_workers_that_are_forked_before_the_device_is_opened_or_spawned_after(program):
    lines = program(
        """
        import multiprocessing

        def negate(x):
            return wgrt.InferenceSession("negate.onnx").run(None, {"x": [x]})[0].item()

        if __name__ == "__main__":
            wgrt.get_available_providers()
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    print(pool.map(negate, [1, 2, 3]), negate(4), flush=True)
        """,
        negate=NEGATE,
    )
    assert lines == ["[-1.0, -2.0, -3.0] -4.0"] * 2


def test_exit_with_work_queued_and_with_threads_in_the_middle_of_runs(program):
    lines = program(
        """
        from wgrt import compute
        session = wgrt.InferenceSession("negate.onnx")
        kept = session.run(None, {"x": np.ones(1 << 18, "f")})

        def forever(work):
            while True:
                work()

        for work in (lambda: session.run(None, {"x": kept[0]}), lambda: wgrt.InferenceSession("negate.onnx")):
            threading.Thread(target=forever, args=[work], daemon=True).start()
        queued = compute.scan(compute.zeros(1 << 20))
        print("done")
        sys.exit(3)
        """,
        status=3,
        negate=NEGATE,
    )
    assert lines == ["done"]


def test_threads_and_exit_functions_go_on_after_the_main_thread_has_ended(program):
    lines = program(
        """
        import atexit

        def serve(name):
            print(wgrt.InferenceSession(name).run(None, {"x": np.ones(1 << 21, "f")})[0].mean())

        atexit.register(serve, "scale.onnx")
        threading.Thread(target=lambda: (threading.main_thread().join(), serve("negate.onnx"))).start()
        """,
        negate=NEGATE,
        scale=model("(float[N] x) => (y) { s = ReduceMax(x) y = Mul(s, w) }", w=np.float32([2, 0] * 50)),
    )
    assert lines == ["-1.0", "1.0"]
