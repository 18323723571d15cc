"""The WGSL that users write: each ordinary form runs, no index leaves what it indexes, and the rest is refused."""

import re

import numpy as np
import pytest
from helpers import python
from numpy.testing import assert_array_equal

from wgrt import compute
from wgrt.compute import Kernel, Snippet

X, Y = {"x": "f4"}, {"y": "f4"}
RAMP = np.float32([0, 1, 2, 3])
BODY = np.dtype([("position", "f4", 3), ("type", "u4")])

# Each gives y from x = [0, 1, 2, 3].
FORMS = {
    "pointers": (
        """var a = array(1.0, 2, 3, 4); let p = &a; let q = &(*p)[i];
           var n = *q; bump(&n); *q = n; double(p, i); y = *q + (*p)[0];""",
        """fn bump(p: ptr<function, f32>) { *p += 1; }
           fn double(p: ptr<function, array<f32, 4>>, k: u32) { (*p)[k] *= 2; }""",
        [8, 7, 9, 11],
    ),
    "pointers into tensors": (
        "let p = &y[3 - i]; let q = p; *q = x; *p += *(&x[1]) + f32(arrayLength(&x));",
        "",
        [8, 7, 6, 5],
    ),
    "comments": ("y = x/* a */* 2 /* b /* c */ // d\n e[ */ + 1; // f /* g\n y *= 1; //* h", "", [1, 3, 5, 7]),
    "line ends": ("\ufeffy = x; // a\r\n\ty += 1; // b\ry += 2;", "", [3, 4, 5, 6]),
    "nested indices": ("let a = array<u32, 4>(3, 2, 1, 0); y[a[a[i]]] = x[u32(x[a[i],])];", "", [3, 2, 1, 0]),
    "arrays of arrays": (
        "var m: array<array<f32, N * 2>, N>; m[i % N][i] = x; let copy = m; y = copy[i % 2][i] + TABLE[i / 2][i % 2];",
        "const TABLE = array(vec2(10.0, 20), vec2(30.0, 40)); const N = 1u << ONE; const ONE = 1;",
        [10, 21, 32, 43],
    ),
    "vectors and matrices": (
        """var v = vec4f(1, 2, 3, 4) * 2 + normalize(vec4f(x + 1, 0, 0, 0)); v[i] += 1;
           let m = transpose(mat2x4f(v, v.wzyx)); y = m[i][0] + (vec2f(0, 1) * m)[i] + v.xy[i % 2];""",
        "",
        [16, 16, 14, 16],
    ),
    "structs with arrays": (
        "var all: array<Stack, 2>; all[i % 2] = pushed(all[1], x); y = all[i % 2].items[all[i % 2].top - 1].y;",
        """fn pushed(old: Stack, x: f32) -> Stack { var s = old; s.items[s.top].y = x; s.top++; return s; }
           struct Stack { top: u32, items: Items, } alias Items = array<vec2<f32>,3>;""",
        [0, 1, 2, 3],
    ),
    "control flow": (
        """var n = 0;
           loop { if n >= 9 { break; } else if (n == 1) { continue; } else { y += 1; }
                  continuing { n++; break if n > i32(x); } }
           while (n < 5) { n += 2; }
           switch n { case 5, 7: { y += 10; } case 8, default { y += 20; } }
           for (;;) { break; }
           for (y[i] = y; false; y[i] = 0) {}
           const_assert 1 < 2; _ = x;;""",
        "const_assert 2 > 1;",
        [11, 21, 12, 23],
    ),
    "shadowing": (
        "let a = array<f32,4>(4, 3, 2, 1); { let a = a[i]; let min = a; y = min; } y += a[i] + u32(x);",
        "fn u32(x: f32) -> f32 { return 100; }",
        [108, 106, 104, 102],
    ),
    "names that WGSL or wgrt keep": (
        "var status = x; let p = &status; let target = *p; let θ = main(target); let subgroup_n = θ; y = subgroup_n;",
        "fn main(sizes: f32) -> f32 { let wgrt_item = sizes; return wgrt_item + put0; } var<private> put0 = 1.0;",
        [1, 2, 3, 4],
    ),
    "templates and signs": (
        """var a: array<vec2<u32>,(8 >> 2)>= array<vec2<u32>, 2>(); a[1].x >>= 1; let b = i<2u || i>2u;
           y = -x - -1e+0 + 0x1p1 + .5 + f32(b) + bitcast<vec2<f32>>(a[i])[i] + frexp(x).fract * 0;""",
        "",
        [4.5, 3.5, 1.5, 1.5],
    ),
    "positions": ("let p = position; for (var k = 0; k < 1; k++) { y = f32(p[k] + shape(x)[k]); }", "", [4, 5, 6, 7]),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms(put, form):
    body, uses, want = FORMS[form]
    assert_array_equal(Kernel(body, inputs=X, outputs=Y, uses=[uses])(x=put(RAMP)), want)


def test_workgroup_memory_starts_at_zero(put):
    body = """
        atomicAdd(&shared.counts[i % 3], 1); shared.grid[thread / 8][thread % 8] += 1;
        if (thread == 0) { flag = !flag; }
        workgroupBarrier();
        let flagged = f32(workgroupUniformLoad(&flag));
        y = f32(atomicLoad(&shared.counts[0])) + shared.grid[thread / 8][thread % 8].y * flagged;
    """
    uses = """
        struct Shared { counts: array<atomic<u32>, 300>, grid: array<array<vec2f, 8>, 6> }
        var<workgroup> shared: Shared; var<workgroup> flag: bool;
    """
    assert_array_equal(Kernel(body, outputs=Y, uses=[uses], threads=48)(y=put(np.zeros(4800, "f4"))), 17)


def test_a_float_is_added_by_compare_and_exchange(put):
    body = """
        let total = &bits[0];
        loop {
            let old = atomicLoad(total);
            if (atomicCompareExchangeWeak(total, old, bitcast<u32>(bitcast<f32>(old) + x)).exchanged) { break; }
        }
    """
    bits = Kernel(body, inputs=X, outputs={"bits": "u4"})(x=np.ones(300, "f4"), bits=put(np.uint32([0])))
    assert np.asarray(bits).view("f4") == 300


def test_threads_may_each_own_a_member_of_one_struct(put):
    body = "if (i % 2 == 0) { position[i / 2].type = i; } else { position[i / 2].position[i % 3] += 1; }"
    got = np.asarray(Kernel(body, outputs={"position": BODY})(position=put(np.zeros(3, BODY)), grid=6))
    assert (got["type"].tolist(), got["position"].tolist()) == ([0, 2, 4], [[0, 1, 0], [1, 0, 0], [0, 0, 1]])


@pytest.mark.parametrize("dtype", ["f2", "u1", "i2", "3u1", "4u1", "4f2"])
def test_packed_outputs_can_be_changed_in_place(put, dtype):
    kind = np.dtype(dtype)
    y = np.arange(7 * kind.itemsize // kind.base.itemsize).reshape(7, *kind.shape).astype(kind.base)
    assert_array_equal(Kernel("y += y;", outputs={"y": kind})(y=put(y)), 2 * y, strict=True)


def test_no_index_leaves_its_tensor(put):
    body = """
        y[far] = 5; y[-i32(far)] += 5; y[0, far] = 5; y[far, 0] = 5;
        let p = &y[far]; *p = 5;
        atomicAdd(&n[far], 1u); atomicCompareExchangeWeak(&n[far], 0, 1);
        bodies[far].position[far] = 5;
        y[0] = 3 + x[far] + x[-i32(far)] + nothing[0];
    """
    outputs = Y | {"n": "u4", "bodies": BODY}
    kernel = Kernel(body, inputs=X | {"nothing": "f4"}, outputs=outputs, uniforms={"far": "u4"})
    for far in 4, 2**20, 2**30, 2**31 - 1:
        y, n, bodies = put(np.zeros((2, 2), "f4")), put(np.zeros(4, "u4")), put(np.zeros(4, BODY))
        kernel(x=RAMP + 1, nothing=RAMP[:0], y=y, n=n, bodies=bodies, far=far, grid=1)
        assert (np.asarray(y).tolist(), np.asarray(n).tolist()) == ([[3, 0], [0, 0]], [0] * 4)
        assert not np.asarray(bodies).view("u4").any()


@pytest.mark.parametrize(
    ("declaration", "place", "last"),
    [
        ("var a: array<f32, 5>;", "a[far]", "a[4]"),
        ("var a: array<f32, 99>; if (true) { var a = vec2f();", "a[far]", "a[1]"),
        ("var a = array<vec2f, 99>()[0];", "a[far]", "a[1]"),
        ("var a: array<array<mat2x3f, 4>, 5>; let p = &a[far];", "(*p)[far][far][far]", "a[4][3][1][2]"),
        ("var a = mat4x2f() * vec4f();", "a[far]", "a[1]"),
        ("var a = select(vec3f(), vec4f().xyz, true) + dot(vec4f(), vec4f());", "a[far]", "a[2]"),
        ("var a = narrow(vec4f());", "a[far]", "a[1]"),
        ("var a = max(vec4f(), vec4f());", "a[far]", "a[1]"),
        ("const N = 9;", "tile[far].parts[-i32(far)]", "tile[1].parts[2]"),
    ],
)
def test_any_other_index_is_clamped(put_once, declaration, place, last):
    uses = """
        const N = 2; struct Tile { parts: array<f32, N + 1> } var<workgroup> tile: array<Tile, N>;
        fn narrow(v: vec4f) -> vec2f { return v.xy; }
        fn max(a: vec4f, b: vec4f) -> vec2f { return a.xy; }
        fn min(a: u32, b: u32) -> u32 { return a; }
    """
    body = f"{declaration} {place} = 7; y = {last} + {place};" + "}" * declaration.count("{")
    kernel = Kernel(body, outputs=Y, uniforms={"far": "u4"}, uses=[uses])
    for far in 5, 2**30:
        assert_array_equal(kernel(y=put_once(RAMP[:1]), far=far), [14])


@pytest.mark.parametrize(
    ("body", "uses", "message"),
    [
        ("put0_data[i] = 1;", "", "'put0_data' is not defined"),
        ("y = x; put0(9999u, 1);", "", "'put0' is not defined"),
        ("y = wgrt_x_raw(9999u) + f32(sizes.zero);", "", "'wgrt_x_raw' is not defined"),
        ("y = f();", "fn f() -> f32 { return x; }", "Only the body sees the tensors"),
        ("var v = modf(vec2f(x)).fract; v[i] = 1;", "", "cannot be checked"),
        ("var a: array<f32, 2>; a[2] = 1;", "", "The index is 2, and the length only 2"),
        ("var a: array<Unknown, 2>;", "", "'Unknown' is not a type"),
        ("var a: array<f32>;", "", "needs a length"),
        ("let n = 2; var a: array<f32, n>;", "", "needs a length"),
        ("var a: array<mat4x4f, 60000>;", "", "16,384 bytes"),
        ("var a: Big; var b = a;", "struct Big { a: array<array<f32, 50>, 50> }", "16,384 bytes"),
        ("y = array<f32, 99999999>()[i];", "", "16,384 bytes"),
        ("@group(0) var a: f32;", "", "'@' cannot be used"),
        ("y = x;", "var<storage> a: f32;", "var<private> or var<workgroup>"),
        ("y = x;", "override a: f32;", "Expected fn, struct"),
        ("y = x;", "const a = b; const b = a;", "in terms of itself"),
        ("y = x;", "const a = 1; fn a() {}", "declared twice"),
        ("y = x; }", "", "closes nothing"),
        ("y = x; /* a", "", "never closed"),
        ("x = 1;", "", "'x' is an input"),
        ("let p = &x; *p = 1;", "", "'x' is an input"),
        ("let x = 1;", "", "another name"),
        ("y = x", "", "semicolon"),
        ("y == x;", "", "Expected an assignment"),
        ("y = x[1, 2];", "", "cannot take 2 indices"),
        ("y = x[1][2];", "", re.escape("x[row, col]")),
        ("f(&y);", "fn f(p: ptr<function, f32>) {}", "A pointer into 'y'"),
        ("var b = array(vec2f()); let p = &b[i]; f(p);", "fn f(p: ptr<function, vec2f>) {}", "whole"),
        ("for (;; y += 1) {}", "", "only with a plain ="),
        ("atomicAdd(&y[0], 1);", "", "need int32 or uint32"),
        pytest.param("y = " + "x + " * 5000 + "x;", "", "operations deep", id="long"),
        pytest.param("{" * 5000 + "}" * 5000, "", "nested too deeply", id="deep"),
    ],
)
def test_what_cannot_be_made_safe_is_refused(body, uses, message):
    routine = compute.Routine(Kernel(body, inputs=X, outputs=Y, uses=[uses]), {"x": compute.Slot("f4", 3)})
    with pytest.raises(compute.CompileError, match=message):
        routine.wgsl()


@pytest.mark.parametrize("body", ["y = f32(position[1]);", "y = f32(shape(x)[1]);", "y = modf(vec2f(x)).fract[2];"])
def test_the_driver_refuses_a_literal_index_that_is_too_large(put, body):
    with pytest.raises(compute.CompileError):
        Kernel(body, inputs=X, outputs=Y)(x=put(RAMP))


def test_a_snippet_may_use_what_a_later_one_declares(put_once):
    uses = [Snippet("fn first(t: Table) -> f32 { return t[LAST]; }"), "alias Table = array<f32, 2>; const LAST = 1;"]
    assert_array_equal(Kernel("y = first(Table(0, x));", inputs=X, outputs=Y, uses=uses)(x=put_once(RAMP)), RAMP)


@pytest.mark.parametrize("driver", ["dawn", "wgpu"])
def test_mistakes_that_no_index_shows_do_not_end_the_process(driver):
    done = python(f"""
        import os
        os.environ["WGRT_DRIVER"] = "{driver}"
        import wgrt
        from wgrt import compute
        for body in [
            "y = 7 / n + 7 % n + (i32(-2147483648) + n) / (n - 1) + (1 << u32(n + 99)) + i32(1e30 * f32(i));",
            "if (thread % 2 == 0) {{ return; }} workgroupBarrier(); y = 1;",
            "for (var k = 0u; k < thread; k++) {{ workgroupBarrier(); }}",
            "y = again(n);",
            "y = " + "n + " * 240 + "n;",
            "y = " + "(" * 120 + "n" + ")" * 120 + ";",
            "if (n == 1) {{}}" + " else if (n == 2) {{}}" * 400,
            "var a: array<i32, 4000>; for (var k = 0; k < 9; k++) {{ a[k * 999 + n] = k; }} y = a[i];",
        ]:
            uses = ["fn again(n: i32) -> i32 {{ return again(n); }}"] * ("again" in body)
            try:
                compute.Kernel(body, outputs={{"y": "i4"}}, uniforms={{"n": "i4"}}, uses=uses)(n=0, grid=600).numpy()
            except wgrt.Error:
                pass
        print(compute.reduce([1, 2]))
    """)
    assert (done.returncode, done.stdout) == (0, "3\n"), done.stderr
