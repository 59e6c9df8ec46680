#!/bin/sh
# Renew the lock files from pyproject.toml, with uv. Arguments go to uv, such as --upgrade.
# Everything is resolved once, and then dealt out so that each package is in one file:
#   analysis.txt  enough for `make paper`
#   audit.txt     what runs models, without torch itself
#   cuda.txt      torch with CUDA. The CPU build has the same version, and no libraries
#   test.txt      test tools and oracles
# spikingjelly2.txt is kept by hand: it conflicts with audit.txt, and goes into a folder of its own.
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Libraries that are declared, and that nothing we use imports: torchvision by spikingjelly and
# Norse, a chip's driver by sinabs, and readers of sound and of one camera's files by Tonic.
unused() { printf '%s; python_version < "0"\n' "$@"; }
unused torchvision samna librosa expelliarmus >"$work/overrides"
# sinabs caps nir below the version that its own dependency, nirtorch, needs.
echo 'nir>=1.0.8' >>"$work/overrides"
# The paper's reference runs on this release.
echo 'spikingjelly==0.0.0.0.14' >>"$work/overrides"
# Tonic imports tqdm. spikingjelly only declares it, so it stays out of audit.txt.
unused tqdm >"$work/only-tests"
compile() {
    uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.11 \
        --override "$work/overrides" --group build pyproject.toml "$@"
}
names() { sed -n 's/^\([a-z0-9][a-z0-9._-]*\)==.*/--no-emit-package=\1/p' "$@"; }

# The present pins, without their hashes, are what uv prefers.
(cd requirements && grep -h '^[a-z0-9]' analysis.txt audit.txt cuda.txt test.txt) |
    tr -d '\\' >"$work/all"
compile --all-extras --group test --output-file "$work/all" "$@"
lock() {
    name=$1
    shift
    compile --constraint "$work/all" --generate-hashes "$@" >"requirements/$name.txt"
}
gpu=$(grep -E '^(torch|triton|cuda-.*|nvidia-.*)==' "$work/all" | names)
lock analysis
lock audit --all-extras --override "$work/only-tests" $gpu $(names requirements/analysis.txt)
lock cuda --all-extras --override "$work/only-tests" \
    $(names requirements/analysis.txt requirements/audit.txt)
lock test --all-extras --group test $(names requirements/analysis.txt requirements/audit.txt) \
    $(echo "$gpu" | grep -v triton)
