#!/bin/bash
# Prepares a host's virtual environment. Usage: setup.sh PINS_FOR_3.10 PINS_FOR_3.11_AND_LATER
# The job file names the pins, because the agent repeats a set-up when a file named there changes.
set -euo pipefail

version=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
case $version in
    3.10) pins=$1 ;;
    3.11 | 3.12 | 3.13) pins=$2 ;;
    *)
        echo "This job needs Python 3.10 to 3.13, but the host has $version." >&2
        echo "Choose a runtime version or image that has one of those." >&2
        exit 1
        ;;
esac

echo "Installing $pins for Python $version."
# The pins are complete, so there is nothing to resolve and nothing to build.
uv pip install --quiet --no-deps --only-binary :all: --requirement "$pins"
