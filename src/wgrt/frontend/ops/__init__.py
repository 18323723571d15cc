"""The lowerings, one file a family. Importing this package fills the registry."""

from wgrt.frontend.ops import (  # noqa: F401
    activation,
    arithmetic,
    control,
    conv,
    creation,
    indexing,
    linear,
    norm,
    pool,
    reduction,
    resize,
    shape,
)
