# shellcheck shell=sh
# Runs the command with the rights that the caller already has, and with the shims on its PATH.
fail() { echo "sudo: $1" >&2; exit 1; }
[ -z "${TPUCTL_SIM_NO_SUDO-}" ] || fail "a password is required"
while [ $# -gt 0 ]; do
    case $1 in
        -E | -H | -n | --preserve-env | --preserve-env=* | --set-home | --non-interactive) ;;
        -u | --user)
            shift
            "${shim_root:?}/sbin/id" "${1:?needs a user}" >/dev/null 2>&1 || fail "unknown user $1"
            ;;
        --) shift; break ;;
        -*) fail "unrecognized option '$1'" ;;
        *) break ;;
    esac
    shift
done
[ $# -gt 0 ] || fail "a command is required"
exec env "PATH=${shim_root:?}/sbin:$PATH" "$@"
