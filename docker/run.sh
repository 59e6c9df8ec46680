#!/bin/sh
# Run a Make target in an image, with no network. Usage: run.sh cpu|cuda TARGET
# ./out is mounted as the capsule's out/. Each path variable is mounted where it lies on the host.
set -eu
image=$1
set -- "ssc-geometry:$image" "$2" OFFLINE=1

for name in CHECKPOINT DATA VALID TEST_DATA ARCHIVE STUDY OUT; do
    path=$(printenv "$name") && [ -n "$path" ] || continue
    case $path in "~/"*) path=$HOME/${path#"~/"} ;; /*) ;; *) path=$PWD/$path ;; esac
    case $name:$path in
    OUT:*.zip) mounted=$(dirname "$path") access=rw && mkdir -p "$mounted" ;;
    OUT:*) mounted=$path access=rw && mkdir -p "$mounted" ;;
    STUDY:*) mounted=$path access=rw ;;
    *) mounted=$path access=ro ;;
    esac
    [ -e "$mounted" ] || { echo "$name: $path does not exist." >&2 && exit 2; }
    set -- --volume "$mounted:$mounted:$access" --env "$name=$path" "$@"
done
set -- --env SOURCES --env WORKERS --env DEVICE --env RECIPE --env ARGS "$@"

case ${CONTAINER##*/}:$image in
podman:cuda) set -- --device nvidia.com/gpu=all "$@" ;;
*:cuda) set -- --gpus all "$@" ;;
esac
# Without root, podman maps your id to another unless told to keep it. As root it refuses that.
[ "${CONTAINER##*/}" != podman ] || [ "$(id -u)" = 0 ] || set -- --userns keep-id "$@"
# SELinux would deny the mounts. The usual cure, :z, would relabel your files for good.
set -- --security-opt label=disable "$@"
[ -t 1 ] && set -- --tty "$@"
mkdir -p out
exec "$CONTAINER" run --rm --init --network none --user "$(id -u):$(id -g)" \
    --volume "$PWD/out:/capsule/out" "$@"
