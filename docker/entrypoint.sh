#!/bin/sh
# Run Make targets as any user, in the working folder: /capsule, or under Apptainer the user's own.
# Only its out/ and the temporary folder are written to.
set -eu
SSC_GEOMETRY_IMAGE=$(cat /etc/ssc-geometry-image)
export SSC_GEOMETRY_IMAGE VENV=/opt/venv USER=auditor

# Apptainer brings the host's variables, which name the host's Python and compiler.
[ -z "${APPTAINER_CONTAINER:-}${SINGULARITY_CONTAINER:-}" ] || unset PYTHONPATH PYTHONHOME CC IMAGE
# A clone in the working folder must not take the place of the image's code.
export PYTHONSAFEPATH=1

# Compiled kernels are kept for the next run. numba cannot tell two images' code apart, so each
# image has a folder. A user's own network has its kernels under SSC_GEOMETRY_CACHE.
HOME=$PWD/out/cache/${SSC_GEOMETRY_IMAGE##*@}-$(id -u)
mkdir -p "$HOME" 2>/dev/null || HOME=$(mktemp -d)
export HOME NUMBA_CACHE_DIR="$HOME/numba" SSC_GEOMETRY_CACHE="$PWD/out/downloads"

exec make --file /capsule/Makefile --old-file $VENV/.analysis --old-file $VENV/.audit "$@"
