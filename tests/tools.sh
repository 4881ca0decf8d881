# shellcheck shell=bash
# What tests/run and tests/benchmark both need: installers, PostgreSQL, MySQL, and AWS clients that stay on loopback.
tools="${XDG_CACHE_HOME:-$HOME/.cache}/tidemark"

install_package() {
    if ! command -v apt-get >/dev/null; then
        echo "The tests need $*. Install that, put it on the PATH, and run this again." >&2
        exit 1
    fi
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -y)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install --no-install-recommends "$@"
}

# SAM, Spark and checkov pin versions that clash with the test tools', so each has an environment of its own.
install_environment() {
    local folder="$tools/$1" wanted="tests/requirements-$1.txt"
    cmp -s "$wanted" "$folder/installed.txt" && return
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --requirement "$wanted"
    cp "$wanted" "$folder/installed.txt"
}

# Takes a folder's name, and a package that Debian lacks.
install_from_conda() {
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "The tests get $1 from conda-forge. Install micromamba, and run this again." >&2
        exit 1
    }
    "$conda" create --yes --quiet --prefix "$tools/$1" --override-channels --channel conda-forge "$2"
}

python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv
command -v openssl >/dev/null || install_package openssl
command -v initdb >/dev/null || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_package postgresql
[ -x "$tools/mysql/bin/mysqld" ] || install_from_conda mysql 'mysql-server=9'
# Under root, PostgreSQL runs as `nobody`, who cannot enter root's home.
readable=$([ "$(id -u)" = 0 ] && echo /opt/tidemark || echo "$tools")
[ -x "$readable/postgres18/bin/initdb" ] || tools=$readable install_from_conda postgres18 'postgresql=18'

set -a
# shellcheck source=tests/loopback.env
. tests/loopback.env
set +a
unset AWS_PROFILE AWS_SESSION_TOKEN TIDEMARK_STACK "${!AWS_ENDPOINT_URL_@}" "${!PG@}" MYSQL_PWD
