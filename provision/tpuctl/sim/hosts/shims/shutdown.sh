# shellcheck shell=sh
echo "${0##*/}: refused, because this host is simulated and the machine is real." >&2
exit 1
