# shellcheck shell=sh
# Also stands in for the commands that unmount, which must never reach the real machine's mounts.
exec "${shim_python:?}" -I -S "${shim_programs:?}/mounts.py" \
    "${shim_root:?}" "${shim_metadata?}" "${shim_storage?}" "${0##*/}" "$@"
