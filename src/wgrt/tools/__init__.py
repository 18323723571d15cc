"""What the commands do: find a model, read or draw its inputs, and report on it. A report is plain data, as in JSON."""

import logging
from typing import Any

Report = dict[str, Any]

# Each message says what is being done now. The command shows the latest beside a spinner.
progress = logging.getLogger("wgrt.progress")
