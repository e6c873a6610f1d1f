# shellcheck shell=sh
# Named users are looked up on the host, never on the real machine.
user=''
for word; do
    case $word in -*) ;; *) user=$word ;; esac
done
case ${SSH_CONNECTION:+ssh}$* in ssh-un | ssh-nu | ssh-gn) echo "${USER:?}"; exit ;; esac
[ -n "$user" ] || PATH=/usr/bin:/bin exec id "$@"

uid=''
[ "$user" != root ] || uid=0
if [ -f "${shim_root:?}/etc/passwd" ]; then
    while IFS=: read -r name _ number _; do
        [ "$name" != "$user" ] || uid=$number
    done <"$shim_root/etc/passwd"
fi
[ -n "$uid" ] || { echo "id: '$user': no such user" >&2; exit 1; }
case $* in
    "$user") echo "uid=$uid($user) gid=$uid($user) groups=$uid($user)" ;;
    -[ugG]" $user") echo "$uid" ;;
    -[ugG]"n $user" | -[ugG]" -n $user") echo "$user" ;;
    *) echo "id: invalid option in '$*'" >&2; exit 1 ;;
esac
