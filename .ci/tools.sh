# shellcheck shell=bash
# Sourced from the top of the clone: where the tools lie, and how to install one.

export MLPKG_TEST_TOOLS=${MLPKG_TEST_TOOLS:-$PWD/target/test-tools}
tools=$MLPKG_TEST_TOOLS

mkdir -p "$tools"

from_conda_forge() {
    local prefix=$tools/$1
    shift
    [ "$(cat "$prefix/.complete" 2>/dev/null)" = "$*" ] && return
    rm -rf "$prefix"
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$prefix" "$@"
    echo "$*" >"$prefix/.complete"
}

from_debian() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "$@" >/dev/null
}

from_pypi() {
    [ -e "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --requirement .ci/requirements.txt "$@"
}

with_zig() {
    from_pypi cargo-zigbuild==0.24.1 ziglang==0.17.1
    PATH=$tools/venv/bin:$PATH
}

# Unpacks packages of another Debian, from this machine's own mirror, without installing them.
# `source:NAME` is a package's upstream source, which goes into source/.
from_debian_suite() {
    local root=$tools/$1 suite=$2 work mirror package
    shift 2
    [ -e "$root/.complete" ] && return
    work=$(mktemp -d)
    mkdir -p "$work"/{lists/partial,parts} "$root"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    local line="[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg check-valid-until=no] $mirror $suite main"
    echo "deb $line" >"$work/list"
    [[ $* != *source:* ]] || echo "deb-src $line" >>"$work/list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/list" -o "Dir::Etc::SourceParts=$work/parts"
        -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o Dir::State::status=/dev/null
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    for package; do
        if [[ $package = source:* ]]; then
            (cd "$work" && "${apt[@]}" source --download-only "${package#source:}")
            mkdir -p "$root/source"
            tar -xf "$work/${package#source:}"_*.orig.tar.* --strip-components 1 -C "$root/source"
        else
            (cd "$work" && "${apt[@]}" download "$package")
        fi
    done
    for package in "$work"/*.deb; do
        dpkg-deb --extract "$package" "$root"
    done
    rm -r "$work"
    touch "$root/.complete"
}
