#!/bin/sh
# All that the two images share. Usage: provision.sh cpu|cuda, in the capsule's folder.
set -eu
export TORCH=$1 PIP_NO_CACHE_DIR=1 DEBIAN_FRONTEND=noninteractive

python3 -c 'import sys; assert sys.version_info[:2] == (3, 11), "the base must have Python 3.11"'
# Triton builds a small launcher in C when a kernel first runs.
tools="make $([ "$TORCH" = cpu ] || echo gcc libc6-dev)"
apt-get update -q
apt-get install -y -q --no-install-recommends $tools
rm -rf /var/lib/apt/lists/*

make /opt/venv/.audit VENV=/opt/venv
/opt/venv/bin/python -c '
import os, torch
assert (torch.version.cuda is not None) == (os.environ["TORCH"] == "cuda"), torch.__version__'
make verify VENV=/opt/venv

# A study records this name, with a hash of the manifests and so of all that the image holds.
echo "ssc-geometry:$TORCH@$(cat manifests/*.sha256 | sha256sum | cut -c1-12)" >/etc/ssc-geometry-image
useradd --uid 1000 --no-create-home auditor
chmod -R a+rX .
install -d -m 1777 out
