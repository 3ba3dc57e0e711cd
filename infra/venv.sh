# Sourced by the scripts beside it, after they set $root to the checkout.
venv=$root/.venv

find_python() {
    for python in ${PYTHON:-python3.11 python3 python3.12 python3.13 python3.14}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
    done
    echo "Python 3.11 or newer was not found. Install it, or name it in PYTHON." >&2
    exit 1
}

# prepare_venv NAME PIP_ARGUMENT...: install into .venv, unless NAME was installed from the same files before.
prepare_venv() (
    stamp=$venv/installed-$1
    shift
    cd "$root"
    wanted=$(pwd | cat - pyproject.toml infra/requirements.txt | cksum)
    # A half-made environment, one whose Python has gone and one that was moved are all made again.
    if [ "$(cat "$venv/made-in" 2>/dev/null)" != "$root" ] || [ ! -x "$venv/bin/python" ]; then
        find_python
        if ! "$python" -m venv --clear "$venv"; then
            echo "Could not make $venv. On Debian and Ubuntu, install python3-venv." >&2
            exit 1
        fi
        printf '%s\n' "$root" >"$venv/made-in"
    fi
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing Python packages into $venv." >&2
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
        echo "$wanted" >"$stamp"
    fi
)
