# Sourced by the other scripts, from the project's root. It needs only Python 3.11 or later with pip, and no root.
#
#   PYTHON     the interpreter that makes the virtual environment (python3)
#   WGRT_VENV  where that lies (.venv)

# Install wgrt with the extra $1, find it an adapter, and put both on the PATH.
set_up() {
    python=${PYTHON:-python3}
    venv=${WGRT_VENV:-.venv}
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "wgrt needs Python 3.11 or later. Name one in PYTHON, as in: PYTHON=python3.11 $0" >&2
        exit 1
    fi
    if [ ! -x "$venv/bin/python" ]; then
        echo "Making a virtual environment in $venv"
        # Debian's Python cannot put pip into a new environment unless root has installed a further package.
        "$python" -m venv "$venv" >/dev/null 2>&1 || "$python" -m venv --without-pip "$venv"
    fi
    venv=$(cd "$venv" && pwd)
    if ! cmp -s pyproject.toml "$venv/installed-$1.toml"; then
        echo "Installing wgrt[$1]"
        if [ -x "$venv/bin/pip" ]; then python=$venv/bin/python; fi
        "$python" -m pip --python "$venv/bin/python" install --quiet --disable-pip-version-check --editable ".[$1]"
        cp pyproject.toml "$venv/installed-$1.toml"
    fi
    PATH=$venv/bin:$PATH
    wgrt doctor --install-if-missing
}
