"""The example page, with the real model. WGRT_SCREENSHOT names a file for the picture in the manual."""

import os
import runpy
from pathlib import Path

import pytest
from playwright.sync_api import expect

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.network
def test_the_search_page_finds_sentences_by_meaning(site):
    example = runpy.run_path(str(EXAMPLES / "web/serve.py"))
    example["build"](site.root / "search")
    with site.browser.new_page(viewport={"width": 760, "height": 620}) as page:
        page.goto(f"{site.server.url}/search/")
        expect(page.locator("#status")).to_contain_text("took", timeout=120_000)
        assert {text.split()[1] for text in page.locator("li").all_inner_texts()[:2]} == {"cat", "dog"}
        if picture := os.environ.get("WGRT_SCREENSHOT"):
            page.screenshot(path=picture)
        page.get_by_label("Search").fill("Is borrowing money getting dearer?")
        expect(page.locator("li").first).to_contain_text("central bank", timeout=60_000)

        texts = ["Naïve café-goers don't tokenize $5.50!", "東京 is unaffable ☃", ""]
        ids = page.evaluate(
            """async (texts) => {
                const vocabulary = new Map(Object.entries(await (await fetch("vocabulary.json")).json()));
                const { tokenize } = await import("./wordpiece.js");
                return texts.map((text) => tokenize(text, vocabulary));
            }""",
            texts,
        )
    native = runpy.run_path(str(EXAMPLES / "embeddings.py"))
    tokenizer = native["Tokenizer"].from_file(native["download"]("tokenizer.json")).compile()
    assert ids == [[n for n in tokenizer.encode(text).ids if n] for text in texts]  # less the padding, which is 0
