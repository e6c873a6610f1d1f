# shellcheck shell=sh
# Records the user in the host's own etc/passwd.
fail() { echo "useradd: $2" >&2; exit "$1"; }
passwd=${shim_root:?}/etc/passwd
name='' home='' shell=/bin/sh create=''
while [ $# -gt 0 ]; do
    case $1 in
        -m | --create-home) create=yes ;;
        -r | --system) ;;
        -d | --home-dir) home=${2:?needs a value}; shift ;;
        -s | --shell) shell=${2:?needs a value}; shift ;;
        -*) fail 2 "unrecognized option '$1'" ;;
        *) [ -z "$name" ] || fail 2 "too many arguments"; name=$1 ;;
    esac
    shift
done
case $name in '' | *[!a-z0-9_-]*) fail 3 "invalid user name '$name'" ;; esac
if "$shim_root/sbin/id" "$name" >/dev/null 2>&1; then fail 9 "user '$name' already exists"; fi
home=${home:-$shim_root/home/$name}
case $home/ in
    */../*) fail 12 "$home may be outside this simulated host" ;;
    "$shim_root"/*) ;;
    *) fail 12 "$home is outside this simulated host" ;;
esac
[ -z "$create" ] || mkdir -p "$home" || exit 12
touch "$passwd"
uid=$((1001 + $(wc -l <"$passwd")))
printf '%s\n' "$name:x:$uid:$uid::$home:$shell" >>"$passwd"
