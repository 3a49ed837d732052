# Sourced by the scripts that keep large installs outside the checkout.
cache=${NORMA_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/norma-dev}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)

# cached NAME RECIPE COMMAND...: print the folder that `COMMAND... FOLDER` fills, running it at
# most once for each RECIPE, a text that changes whenever the result should. The stamp is written
# last, so an interrupted install starts afresh, and the lock makes a second caller wait.
cached() (
    set -e
    name=$1
    folder=$cache/$name-$(printf %s "$2" | cksum | cut -d ' ' -f 1)
    shift 2
    exec 9>"$folder.lock"
    .venv/bin/python -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'
    if [ ! -e "$folder/installed" ]; then
        echo "Installing $name into $folder ..." >&2
        rm -rf "$folder"
        # A shell ignores `set -e` in a command whose status it tests, so test afterwards.
        set +e
        (set -e; "$@" "$folder") </dev/null >"$folder.log" 2>&1
        status=$?
        set -e
        if [ $status -ne 0 ]; then
            tail -n 30 "$folder.log" >&2
            exit 1
        fi
        touch "$folder/installed"
    fi
    echo "$folder"
)

# make_venv REQUIREMENTS FOLDER
make_venv() {
    .venv/bin/python -m venv "$2"
    "$2/bin/python" -m pip install -r "$1"
}
