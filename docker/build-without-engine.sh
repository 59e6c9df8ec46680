#!/bin/sh
# Build an image with no container engine and no registry, then run Make targets in it, with no
# network and as an arbitrary user. Needs root, and Debian's buildah and mmdebstrap.
# Usage: build-without-engine.sh cpu|cuda [TARGET...]   (default: paper demo cpu-replay)
# The host's pip settings PIP_INDEX_URL, PIP_FIND_LINKS (one folder) and PIP_CERT, and TORCH_INDEX,
# carry over. Results go to out/image-cpu or out/image-cuda.
set -eu
cd "$(dirname "$0")/.."
kind=$1
shift
targets=${*:-paper demo cpu-replay}
export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs
base=localhost/ssc-geometry-base

if ! buildah inspect --type image $base >/dev/null 2>&1; then
    container=$(buildah from scratch)
    mmdebstrap --quiet --variant=minbase --include=ca-certificates,python3-venv,libpython3-dev \
        bookworm "$(buildah mount "$container")"
    buildah commit --quiet --rm "$container" $base
fi

set --
for name in PIP_INDEX_URL PIP_FIND_LINKS PIP_CERT TORCH_INDEX; do
    value=$(printenv $name) || continue
    set -- "$@" --build-arg "$name=$value"
    [ ! -e "$value" ] || set -- "$@" --volume "$value:$value:ro"
done
file=$([ "$kind" = cuda ] && echo Dockerfile || echo docker/Dockerfile.cpu)
buildah build --file "$file" --tag "ssc-geometry:$kind" --build-arg BASE=$base --pull-never "$@" .

results=$PWD/out/image-$kind
install -d -m 1777 "$results"
container=$(buildah from --pull-never "ssc-geometry:$kind")
trap 'buildah rm "$container" >/dev/null' EXIT
for target in $targets; do
    started=$(date +%s)
    unshare --net buildah run --user 4321:4321 --volume "$results:/capsule/out" "$container" \
        sh /capsule/docker/entrypoint.sh "$target" OFFLINE=1
    echo "make $target passed in the $kind image, in $(($(date +%s) - started)) s."
done
