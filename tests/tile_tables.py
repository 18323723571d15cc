"""The tiles that the rules can choose, whatever the tables hold at present."""

from dataclasses import is_dataclass


def tiles_of(module, kind):
    def found(value):
        if isinstance(value, kind):
            return [value]
        if is_dataclass(value) and not isinstance(value, type):
            value = list(vars(value).values())
        return [tile for item in value for tile in found(item)] if isinstance(value, list | tuple) else []

    listed = list(dict.fromkeys(found(list(vars(module).values()))))
    assert listed, f"{module.__name__} has no table of {kind}"
    return listed


def label(tile):
    return "-".join(map(str, vars(tile).values()))
