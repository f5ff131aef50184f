"""python -m halyard.pytorch builds the backend ahead of the first job, as for a container image."""

from halyard.pytorch import _build

print(_build.build())
