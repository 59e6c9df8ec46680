#!/bin/sh
# Install one layer of the locked environment into a virtual environment.
# Usage: install.sh VENV analysis|audit|test
#   PYTHON       the interpreter that creates VENV (3.11 or later)
#   TORCH        cpu or cuda; default: cuda if nvidia-smi finds a GPU whose driver is new enough
#   TORCH_INDEX  where the CPU build comes from, unless pip finds one already
set -eu
venv=$1
locks=$(dirname "$0")

install() { "$venv/bin/python" -m pip install --quiet --no-deps "$@"; }
locked() {
    lock=$locks/$1.txt
    shift
    install --require-hashes --requirement "$lock" "$@"
}

# The lock holds CUDA 13. With an older driver its gigabytes would be of no use.
best_torch() {
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 0
    if [ "${driver%%.*}" -ge 580 ]; then
        echo cuda
    else
        echo "Installing torch for the CPU: the GPU's driver is ${driver%%.*}, and CUDA 13 needs" \
            "580 or later. Update it, or see docs/containers.md for CUDA 12." >&2
    fi
}

echo "Installing the $2 packages into $venv" >&2
case $2 in
analysis)
    "${PYTHON:-python3}" -c 'import sys; sys.version_info >= (3, 11) or sys.exit(
        "ssc-geometry needs Python 3.11 or later. Name one with PYTHON=python3.11.")'
    "${PYTHON:-python3}" -m venv "$venv"
    locked analysis
    install --no-build-isolation --editable "$locks/.."
    "$venv/bin/python" -m compileall -q "$locks/../ssc_geometry"
    ;;
audit)
    locked audit
    torch=$(grep -o '^torch==[0-9.]*' "$locks/cuda.txt")
    if [ "${TORCH:-$(best_torch)}" = cuda ]; then
        "$venv/bin/python" -m pip uninstall --quiet --yes torch 2>/dev/null
        locked cuda
        "$venv/bin/python" -c 'from ssc_geometry.models import gpu
if missing := gpu.missing_build_tool(): gpu.warn_once(missing)'
    else
        install "$torch+cpu" 2>/dev/null ||
            install --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" "$torch"
    fi
    ;;
test)
    locked test
    locked spikingjelly2 --upgrade --target "$venv/spikingjelly2"
    ;;
esac
touch "$venv/.$2"
