# shellcheck shell=sh
# Checks its arguments, then becomes the command without changing user.
fail() { echo "setpriv: $1" >&2; exit 1; }
known() { "${shim_root:?}/sbin/id" "$2" >/dev/null 2>&1 || fail "failed to parse $1: '$2'"; }
regid='' groups=''
while [ $# -gt 0 ]; do
    case $1 in
        --reuid=?*) known reuid "${1#*=}" ;;
        --regid=?*) known regid "${1#*=}"; regid=yes ;;
        --init-groups | --clear-groups | --keep-groups | --groups=?*) groups=yes ;;
        --) shift; break ;;
        -*) fail "unrecognized option '$1'" ;;
        *) break ;;
    esac
    shift
done
[ -z "$regid" ] || [ -n "$groups" ] || fail "--regid needs --init-groups, --clear-groups or --keep-groups"
[ $# -gt 0 ] || fail "No program specified"
exec "$@"
