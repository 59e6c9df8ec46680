#!/bin/sh
# Run Make targets as any user. Only /capsule/out and the temporary folder are written to.
set -eu
SSC_GEOMETRY_IMAGE=$(cat /etc/ssc-geometry-image)
scratch=$(mktemp -d)
export SSC_GEOMETRY_IMAGE VENV=/opt/venv HOME="$scratch" USER=auditor NUMBA_CACHE_DIR="$scratch/numba"
export SSC_GEOMETRY_CACHE=/capsule/out/downloads
exec make --no-print-directory --directory /capsule "$@"
