"""Write docs/operators.md from the registry: python scripts/operators.py"""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from onnx import defs

from wgrt.frontend import functions, ops, registry  # noqa: F401 (ops fills the registry)
from wgrt.frontend.ops.packed import FORMATS

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
OLDEST = 7

NOTES = {
    "`AveragePool`": "With `ceil_mode`, taps beyond the padding are not counted, as in ONNX Runtime.",
    "`Attention`": "`softmax_precision` is ignored: the softmax is in float32, or in float64 if the inputs are.",
    "`Cast`": "A float outside the range of a 4-bit or 2-bit integer becomes 0. ONNX leaves that undefined.",
    "`DequantizePacked`": f"The formats are {', '.join(f'`{name}`' for name in FORMATS)}.",
    "`Det`": "One elimination step for each row, so it suits small matrices. Each size of matrix compiles a plan.",
    "`DFT`, `STFT`": "Each transform length compiles a plan. The length of an `STFT`'s signal is free.",
    "`MaxRoiPool`, `RoiAlign` with `sampling_ratio` 0": "The run waits for the size of the largest region.",
    "Random operators": "The numbers are not those of ONNX Runtime. With a `seed`, every run gives the same tensor.",
    "`RegexFullMatch`": "The pattern is read by Python's `re`, which lacks RE2's `\\p{...}` classes.",
    "`StringNormalizer`": "`locale` is ignored.",
    "`com.microsoft` `Attention`, `QAttention`": "`do_rotary` and `past_present_share_buffer` are refused.",
    "`com.microsoft` `MultiHeadAttention`": "`past_sequence_length` and `cache_indirection` are refused.",
    "`com.microsoft` `DynamicQuantizeLSTM`": "The activations stay floats, where ONNX Runtime rounds them to 8 bits.",
}


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False)


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def in_domain(domain: str) -> str:
    return paragraph(listed(name for own, name in registry.OPERATORS if own == domain))


def page() -> str:
    newest = defs.onnx_opset_version()
    standard = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    rest = {name for name in standard if registry.find("", name, newest) is None}
    expanded = {name for name in rest if functions.is_standard("", name, newest)}
    missing = rest - expanded
    parts = [
        "# Operators",
        "<!-- Written by scripts/operators.py. Edit that file, not this one. -->",
        paragraph(
            f"wgrt runs {len(standard - missing)} of the {len(standard)} operators of ONNX's default domain, from "
            f"opset {OLDEST} to {newest}, and a model's own functions. It lacks {listed(missing)}, and the "
            "`ai.onnx.ml` and training domains. A model that needs one of those is refused at load, with a list of "
            "what is missing."
        ),
        paragraph(
            "Every element type but the complex ones is supported. bfloat16 and the types of 8 bits or fewer are "
            "passed as `ml_dtypes` arrays. float64 and strings are computed on the host, and all else on the GPU."
        ),
        paragraph(
            "`pytest tests/ops/test_node_cases.py` runs ONNX's own node cases through `wgrt.backend`, the standard "
            "`onnx.backend` interface. That file lists the cases that fail, each with its reason."
        ),
        "## The default domain",
        in_domain(""),
        paragraph(f"These are expanded into the functions that ONNX defines them by: {listed(expanded)}."),
    ]
    for domain in sorted({domain for domain, _ in registry.OPERATORS} - {""}):
        parts += [f"## `{domain}`", in_domain(domain)]
    rows = [("Operator", "Note"), ("---", "---"), *NOTES.items()]
    parts += ["## Limits and differences", "\n".join(f"| {left} | {right} |" for left, right in rows)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
