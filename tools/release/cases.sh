#!/bin/sh
# Prints the names of the conformance cases, by which the kit tells what it has not run.
# Run it in the repository's root. TestTheHardwareKit holds the list against the suite.
set -eu

sed -n 's|.*{name: "\([^"]*/[^"][^"]*\)",.*|\1|p' conformance/cases.go
sed -n '/^var Collectives/,/^}/s|.*name: "\([^"]*\)".*|ccl/\1|p' internal/verify/workload/collective.go
