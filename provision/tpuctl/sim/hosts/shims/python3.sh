# shellcheck shell=sh
# The host's system Python. Only `-m venv` differs: it layers over tpuctl's own environment.
layer() {
    while :; do
        case ${1-} in
            -[BEIPSsu]) shift ;;
            -m) [ "${2-}" = venv ] || return 0; shift 2; break ;;
            -mvenv) shift; break ;;
            *) return 0 ;;
        esac
    done
    exec "${shim_python:?}" -I -S "${shim_programs:?}/layered_venv.py" "${shim_packages?}" "$@"
}
layer "$@"
exec "${shim_python:?}" "$@"
