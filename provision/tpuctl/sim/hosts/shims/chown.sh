# shellcheck shell=sh
# Checks its arguments and changes nothing: every file belongs to whoever runs the simulator.
fail() { echo "chown: $1" >&2; exit 1; }
owner='' files=''
for word; do
    case $word in
        -R | --recursive | -h | --no-dereference | --) ;;
        -*) fail "unrecognized option '$word'" ;;
        *)
            if [ -z "$owner" ]; then
                owner=$word
            elif [ -e "$word" ] || [ -L "$word" ]; then
                files=yes
            else
                fail "cannot access '$word': No such file or directory"
            fi
            ;;
    esac
done
[ -n "$files" ] || fail "missing operand"
for name in "${owner%%:*}" "${owner#*:}"; do
    case $name in
        *[!0-9]*) "${shim_root:?}/sbin/id" "$name" >/dev/null 2>&1 || fail "invalid user: '$owner'" ;;
    esac
done
