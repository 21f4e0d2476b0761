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
