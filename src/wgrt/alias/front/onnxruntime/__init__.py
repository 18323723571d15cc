"""wgrt under ONNX Runtime's name. See `wgrt.alias`."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pkgutil import extend_path

if find_spec("wgrt") is None:
    # A child of `wgrt exec` in another environment. It gets what it would have had without us.
    import warnings

    warnings.warn(
        f"wgrt is not installed for {sys.executable}, so it does not replace onnxruntime there.", stacklevel=2
    )
    _alias = os.path.dirname(os.path.dirname(__path__[0]))
    sys.path[:] = [folder for folder in sys.path if os.path.dirname(folder) != _alias]
    del sys.modules[__name__]
    import_module(__name__)
else:
    from wgrt import *  # noqa: F403
    from wgrt.alias.names import NAMES
    from wgrt.session.environment import API_VERSION

    __path__ = extend_path(__path__, __name__)  # noqa: F405
    __version__ = version = API_VERSION
    package_name, cuda_version = __name__, ""
    globals().update(NAMES)
    import_module(".capi", __name__)
