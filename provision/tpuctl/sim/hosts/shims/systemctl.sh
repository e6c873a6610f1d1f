# shellcheck shell=sh
cd "${shim_root:?}" || exit 1
exec "${shim_python:?}" -I -S "${shim_programs:?}/systemctl.py" "${shim_socket:?}" "$@"
