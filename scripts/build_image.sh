#!/usr/bin/env bash
# Build the Dockerfile with buildah, and convert the image to a SIF. `make image` runs this.
#
#     build_image.sh IMAGE SIF [BASE_IMAGE]
#
# It needs no Docker engine. Without BASE_IMAGE it needs no registry either: it bootstraps Debian.
set -euo pipefail
image=$1 sif=$2 base=${3:-}

need() {
    command -v "$1" > /dev/null || { echo "$1 is not on PATH. $2" >&2; exit 1; }
}

bootstrap_debian() {
    need debootstrap "Run: apt-get install debootstrap"
    debootstrap --variant=minbase bookworm "$scratch/root" > /dev/null
    # What Debian's own slim image leaves out.
    rm -r "$scratch"/root/{var/cache/apt/archives/*.deb,var/lib/apt/lists/*,usr/share/locale/*}
    if [[ -n ${PIP_CERT:-} ]]; then
        # Behind a proxy, pip in the image must trust what pip on the host trusts.
        cp "$PIP_CERT" "$scratch/root/etc/pip.crt"
        printf '[global]\ncert = /etc/pip.crt\n' > "$scratch/root/etc/pip.conf"
    fi
    local container
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$scratch/root" /
    buildah commit --quiet --rm "$container" "$1"
}

[[ $EUID == 0 ]] || { echo "This build needs root. docker build does not." >&2; exit 1; }
need buildah "Run: apt-get install buildah"
need apptainer "Install Apptainer (conda-forge has it), and add its folder to PATH."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

pull=--pull=true
if [[ -z $base ]]; then
    base=localhost/debian-bootstrapped:bookworm pull=--pull-never
    buildah inspect --type image "$base" &> /dev/null || bootstrap_debian "$base"
fi
buildah build "$pull" --layers --format docker --build-arg "BASE_IMAGE=$base" --tag "$image" .
buildah push --quiet "$image" "docker-archive:$scratch/image.tar"
mkdir -p "$(dirname "$sif")"
apptainer --quiet build --force --disable-cache "$sif" "docker-archive:$scratch/image.tar"
size=$(stat -c %s "$scratch/image.tar")
echo "$image: $(numfmt --to si --suffix B "$size") unpacked"
echo "$sif: $(stat -c %s "$sif" | numfmt --to si --suffix B)"
((size < 10 ** 9)) || echo "Warning: the image has outgrown 1 GB." >&2
