"""How large a model may be, so that a small file cannot take all of a machine. docs/reliability.md lists these."""

MAX_OPERATIONS = 1_000_000  # with every function and unrolled loop written out
MAX_NESTING = 64  # of subgraphs and functions
MAX_STEPS = 20_000  # nodes of the graph that one operator is lowered to
MAX_RANK = 32
MAX_ELEMENTS = 1 << 36  # of a tensor that is never stored, such as attention's scores
MAX_REDUCED = (1 << 32) - 1  # elements of one sum, which a shader counts in 32 bits
MAX_HOST_BYTES = 1 << 32  # of a tensor that is computed in NumPy
MAX_CHARACTERS = 1 << 26  # in a tensor of joined strings
MAX_TERMS = 1 << 12  # in a product of sizes, multiplied out
MAX_DEGREE = 2 * MAX_RANK  # factors in one term

# A tensor that is computed at load has at most so many elements, or so many times those of its largest source.
MAX_FOLDED = 1 << 22
MAX_GROWTH = 64
