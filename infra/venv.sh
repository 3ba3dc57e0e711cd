# Sourced by the scripts beside it, after they set $root to the checkout.
venv=$root/.venv
python_version=$(cat "$root/.python-version")

find_python() {
    python=${PYTHON:-python$python_version}
    if ! "$python" -c '' 2>/dev/null; then
        echo "$python was not found. Install Python $python_version, or name it in PYTHON." >&2
        exit 1
    fi
}

# prepare_venv NAME PIP_ARGUMENT...: install into .venv, unless NAME was installed from the same files before.
prepare_venv() (
    stamp=$venv/installed-$1
    shift
    cd "$root"
    wanted=$(pwd | cat - pyproject.toml infra/requirements.txt | cksum)
    # An environment is made again if it is half made, was moved, or its Python has gone or is no longer the one wanted.
    made_for="$root $python_version"
    if [ "$(cat "$venv/made-for" 2>/dev/null)" != "$made_for" ] || [ ! -x "$venv/bin/python" ]; then
        find_python
        if ! "$python" -m venv --clear "$venv"; then
            echo "Could not make $venv. On Debian and Ubuntu, install python$python_version-venv." >&2
            exit 1
        fi
        printf '%s\n' "$made_for" >"$venv/made-for"
    fi
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing Python packages into $venv." >&2
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
        echo "$wanted" >"$stamp"
    fi
)
