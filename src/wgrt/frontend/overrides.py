"""Weights that the caller gives apart from the model."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Overrides:
    folder: str = ""  # of the external data, if the model is given as bytes
    files: dict[str, np.ndarray] = field(default_factory=dict)  # the bytes of external data, by location
    tensors: dict[str, np.ndarray] = field(default_factory=dict)  # initializers, by name
