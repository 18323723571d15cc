from itertools import count
from types import SimpleNamespace

import pytest
from chromium import chromium, from_page, open_page, serving, to_page
from helpers import assert_close, reference

from wgrt import web


class Site:
    """Exports on a server, and a page that runs them."""

    def __init__(self, root, server, browser):
        self.root, self.server, self.browser, self._numbers = root, server, browser, count()
        (root / "blank.html").write_text("<!doctype html><link rel=icon href=data:,>")
        self.page = self.new_page()

    def new_page(self):
        return open_page(self.browser, f"{self.server.url}/blank.html")

    def export(self, data, **options):
        """The folder of a new export. Unless a test is about profiles, it has only the core one."""
        folder = self.root / f"export{next(self._numbers)}"
        web.export(data, folder, **{"profiles": ["core"], **options})
        return folder

    def script(self, folder, body, page=None, **arguments):
        """Run the body of an async function, which sees the player, its `url`, `feeds(list)` and the arguments."""
        names = ", ".join(["url", *arguments])
        return (page or self.page).evaluate(
            f"""async ({{ {names} }}) => {{
                const wgrt = await import(url + "/wgrt.js"), {{ InferenceSession, Tensor }} = wgrt;
                const feeds = (tensors) => fromPython(Tensor, tensors);
                {body}
            }}""",
            {"url": f"/{folder.name}", **arguments},
        )

    def run(self, folder, *runs, core=True):
        """The `outputs` of each dict of feeds on one session, or its message, and the session's `profile`."""
        profile, results = self.script(
            folder,
            """const device = core ? (globalThis.sharedCore ??= await coreDevice()) : undefined;
            const session = await InferenceSession.create(url, { device }), results = [];
            for (const run of runs) results.push(await session.run(feeds(run)).then(toPython, (e) => e.message));
            await session.release();
            return [session.profile, results];""",
            runs=list(map(to_page, runs)),
            core=core,
        )
        return SimpleNamespace(profile=profile, outputs=[x if isinstance(x, str) else from_page(x) for x in results])

    def check(self, data, *runs, folder=None, core=True, tolerance=None, **options):
        """Export with no samples unless some are given, run in the browser, and compare with the CPU provider."""
        done, truth = self.run(folder or self.export(data, **options), *runs, core=core), reference(data)
        for feeds, outputs in zip(runs, done.outputs, strict=True):
            assert not isinstance(outputs, str), outputs
            for got, want in zip(outputs.values(), truth.run(None, feeds), strict=True):
                assert_close(got, want, tolerance)
        return done


# By module, since Playwright holds the thread's event loop while it lasts.
@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    with chromium() as browser, serving(root) as server:
        yield Site(root, server, browser)
