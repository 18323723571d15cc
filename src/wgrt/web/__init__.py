"""Export a model to the browser, where `player/wgrt.js` replays its plans."""

from wgrt.web.exporter import Export, export

__all__ = ["Export", "export"]
