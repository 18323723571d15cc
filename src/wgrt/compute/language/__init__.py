"""Make a user's WGSL safe to run with the driver's bounds checks off.

The code is parsed, and written out token for token with three changes. Every name that the user declares gets a prefix,
and any other must be one of WGSL's own, so nothing generated can be reached or replaced. A use of a tensor becomes a
call that tests its index. Any other index is clamped to the length that the type of its operand gives.
"""
