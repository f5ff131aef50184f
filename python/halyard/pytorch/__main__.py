"""python -m halyard.pytorch builds the backend ahead of the first job, as for a container image."""

import sys

from halyard.pytorch import _build

try:
    print(_build.build())
except RuntimeError as error:
    sys.exit(str(error))
