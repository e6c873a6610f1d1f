# shellcheck shell=sh
# Everything runs as the real user, so only the environment knows who logged in.
[ -n "${SSH_CONNECTION-}" ] || PATH=/usr/bin:/bin exec whoami "$@"
echo "${USER:?}"
