# Sourced by the other scripts. `use_environment EXTRAS` makes .venv if need be, installs gstore there, and enters it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
    for candidate in "${PYTHON:-python3}" python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "gstore needs Python 3.11 or later. Set PYTHON to one." >&2
    return 1
}

use_environment() {
    local extras=${1:-} python
    local stamp="$root/.venv/installed-${extras:-base}"
    if [ ! -x "$root/.venv/bin/pip" ]; then
        python=$(find_python)
        "$python" -m venv "$root/.venv"
    fi
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing gstore into .venv" >&2
        "$root/.venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${extras:+[$extras]}"
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH="$root/.venv/bin:$PATH"
}

# Install the servers and the browser that the whole test suite needs, where they are missing.
install_test_programs() {
    local as_root=
    if ! ls /usr/lib/postgresql/*/bin/initdb /usr/sbin/pgbouncer /usr/bin/chromium >/dev/null 2>&1; then
        if command -v apt-get >/dev/null; then
            echo "Installing PostgreSQL, PgBouncer and Chromium" >&2
            [ "$(id -u)" = 0 ] || as_root=sudo
            $as_root apt-get update -qq
            $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql pgbouncer chromium >/dev/null
        else
            echo "There is no apt-get, so PostgreSQL, PgBouncer and Chromium must be on the PATH already." >&2
        fi
    fi
    if ! command -v weed >/dev/null; then
        if ! command -v micromamba >/dev/null; then
            echo "The tests on S3 need SeaweedFS. Put its program weed on the PATH, or install micromamba." >&2
            return 1
        fi
        echo "Installing SeaweedFS into .venv" >&2
        micromamba create --quiet --yes --prefix "$root/.venv/seaweedfs" --channel conda-forge seaweedfs >/dev/null
        ln -sf ../seaweedfs/bin/weed "$root/.venv/bin/weed"
    fi
}

# Every commit waits for the disk, so tests are much quicker in /dev/shm. In a container it may be small or noexec.
keep_temporary_files_in_memory() {
    local needed_kilobytes=4000000 free_kilobytes
    if [ -z "${TMPDIR:-}" ] && [ -w /dev/shm ] && ! grep -qs ' /dev/shm .*noexec' /proc/mounts; then
        free_kilobytes=$(df -Pk /dev/shm | awk 'NR == 2 { print $4 }')
        if [ "$free_kilobytes" -gt "$needed_kilobytes" ]; then
            export TMPDIR=/dev/shm
        fi
    fi
}
