#!/bin/sh
# Renew the lock files from pyproject.toml, with uv. Arguments go to uv, such as --upgrade.
# Everything is resolved once, and then dealt out so that each package is in one file:
#   analysis.txt  enough for `make paper`
#   audit.txt     what runs models, without torch itself
#   cuda.txt      torch with CUDA. The CPU build has the same version, and no libraries
#   test.txt      test tools and oracles
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# spikingjelly declares libraries that its neurons never import.
printf '%s; python_version < "0"\n' torchvision tqdm >"$work/unused"
compile() {
    uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.11 \
        --override "$work/unused" --group build pyproject.toml "$@"
}
names() { sed -n 's/^\([a-z0-9][a-z0-9._-]*\)==.*/--no-emit-package=\1/p' "$@"; }

cat requirements/*.txt | sed -n 's/^\([a-z0-9].*==[^ ]*\).*/\1/p' >"$work/all"
compile --all-extras --group test --output-file "$work/all" "$@"
lock() {
    name=$1
    shift
    compile --constraint "$work/all" --generate-hashes "$@" >"requirements/$name.txt"
}
gpu=$(grep -E '^(torch|triton|cuda-.*|nvidia-.*)==' "$work/all" | names)
lock analysis
lock audit --all-extras $gpu $(names requirements/analysis.txt)
lock cuda --all-extras $(names requirements/analysis.txt requirements/audit.txt)
lock test --all-extras --group test $(names requirements/analysis.txt requirements/audit.txt) \
    $(echo "$gpu" | grep -v triton)
