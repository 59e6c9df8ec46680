#!/bin/sh
# Install one layer of the locked environment into a virtual environment.
# Usage: install.sh VENV analysis|audit|test
#   PYTHON       the interpreter that creates VENV (3.11 or later)
#   TORCH        cpu or cuda; default: cuda if nvidia-smi finds a GPU
#   TORCH_INDEX  where the CPU build comes from, unless pip finds one already
set -eu
venv=$1
locks=$(dirname "$0")

install() { "$venv/bin/python" -m pip install --quiet --no-deps "$@"; }
locked() { install --require-hashes --requirement "$locks/$1.txt"; }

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
    if [ "${TORCH:-$(nvidia-smi -L >/dev/null 2>&1 && echo cuda)}" = cuda ]; then
        "$venv/bin/python" -m pip uninstall --quiet --yes torch 2>/dev/null
        locked cuda
    else
        install "$torch+cpu" 2>/dev/null ||
            install --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" "$torch"
    fi
    ;;
test) locked test ;;
esac
touch "$venv/.$2"
