#!/bin/bash
# Runs as root on a host of a TPU that tpuctl did not create. Everything else there is the owner's,
# so each file that this writes has tpuctl in its name, and affects only the user tpuctl.
#
#   probe                      Prints what `up` needs to know, and changes nothing.
#   install BUCKET ID CONFIG   Installs the agent, which is on standard input, and starts it.
#   remove BUCKET HOW          Undoes that. HOW is down, purge, or self if the agent has asked.
#
# The bucket identifies the cluster even if its record is lost. Each verb ends by printing "done".
set -uo pipefail

root="${TPUCTL_ROOT:-}"
folder="$root/opt/tpuctl"
home="$root/home/tpuctl"
state="$root/var/lib/tpuctl"
units="$root/etc/systemd/system"

fail() {
    echo "$1" >&2
    exit 1
}

# Writes its input to a file atomically.
put() {
    mkdir -p "${1%/*}" && cat >"$1.$$" && mv "$1.$$" "$1" && return
    rm -f "$1.$$"
    fail "cannot write $1"
}

# The agent may be removing itself just as `down` or `up` arrives.
lock() {
    exec 9<"$root/opt"
    if command -v flock >/dev/null; then flock 9; fi
}

adopter() {
    cat "$folder/adopted-by" 2>/dev/null
}

home_has_files() {
    [ -n "$(find "$home" -xdev -type f ! -path "$home/.*" "$@" 2>/dev/null | head -n 1)" ]
}

# Google's guest agent makes this user for our SSH key, with nothing but dot files.
user_is_owners() {
    local elsewhere
    elsewhere=$(awk -F: -v home="$home" '$1 == "tpuctl" && $6 != home' "$root/etc/passwd")
    [ -z "$(adopter)" ] && { [ -n "$elsewhere" ] || home_has_files; }
}

probe() {
    echo "python $(python3 -I -S -c 'import sys; print("%d.%d" % sys.version_info[:2])')"
    echo "adopter $(adopter)"
    if systemctl is-active --quiet tpuctl-agent; then
        echo "running $(cat "$folder/installed" 2>/dev/null)"
    fi
    if user_is_owners; then echo "user taken"; fi
    # v2 to v4 are /dev/accel*; later ones are vfio groups.
    find /proc/[0-9]*/fd \( -lname "$root/dev/accel*" -o -lname "$root/dev/vfio/[0-9]*" \) \
        2>/dev/null | cut -d/ -f3 | sort -un | while read -r pid; do
        name=$(cat "/proc/$pid/comm") && user=$(stat -c %U "/proc/$pid") &&
            echo "holder process $pid ($name) of user $user"
    done
}

install() {
    local bucket=$1 id=$2 config=$3
    lock
    case $(adopter) in
        '' | "$bucket") ;;
        *) fail "the cluster with the bucket $(adopter) has adopted it" ;;
    esac
    if user_is_owners; then fail "it has a user named tpuctl that tpuctl did not make"; fi
    umask 022
    echo "$bucket" | put "$folder/adopted-by" || exit
    rm -f "$folder/installed"
    printf '%s' "$BASH_EXECUTION_STRING" | put "$folder/adopted-host.sh" || exit
    python3 -I -S -c 'import sys, zlib; sys.stdout.buffer.write(zlib.decompress(sys.stdin.buffer.read()))' \
        >"$folder/agent.new" || exit
    mv "$folder/agent.new" "$folder/agent.pyz"
    printf '%s' "$config" | put "$folder/config.json" || exit

    # Google's guest agent may hold the lock on the password file.
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        id -u tpuctl >/dev/null 2>&1 && break
        useradd --create-home --home-dir "$home" --shell /bin/bash tpuctl || sleep 1
    done
    # Logins get a group that jobs lack, so that the agent can tell who made a file in the home.
    if grep -qs '^tpuctl:' "$root/etc/group"; then
        for _ in 1 2 3; do
            [ "$(id -gn tpuctl)" = tpuctl-login ] && break
            groupadd --force --system tpuctl-login && usermod --gid tpuctl-login tpuctl && break
            sleep 1
        done
    fi
    mkdir -p "$home/work" "$folder/wrappers" "$state"/{containers,tpu_logs} || exit
    chmod 1777 "$state/tpu_logs" || exit
    chown -h tpuctl:tpuctl "$home" "$home/work" "$state/containers" || exit
    if grep -qs '^docker:' "$root/etc/group"; then usermod --append --groups docker tpuctl; fi
    loginctl enable-linger tpuctl
    # So that a job's `sudo docker` also finds the wrapper of agent/host/adopted.py.
    put "$root/etc/sudoers.d/tpuctl" <<'SUDOERS'
tpuctl ALL=(ALL) NOPASSWD:ALL
Defaults:tpuctl secure_path="/opt/tpuctl/wrappers:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"
SUDOERS
    put "$root/etc/security/limits.d/tpuctl.conf" <<'LIMITS'
tpuctl - memlock unlimited
tpuctl - nofile  1048576
LIMITS
    if [ -d "$root/etc/needrestart/conf.d" ]; then
        put "$root/etc/needrestart/conf.d/tpuctl.conf" <<'PERL'
$nrconf{override_rc}{qr(^tpuctl-agent)} = 0;
PERL
    fi
    put "$root/etc/profile.d/tpuctl.sh" <<'PROFILE'
case $-:$HOME in
    *i*:"${TPUCTL_ROOT:-}/home/tpuctl")
        if [ "$PWD" = "$HOME" ] && cd "$HOME/work" && [ -z "${TMUX:-}" ]; then
            echo "tpuctl saves ~/work and your home, except ~/.*, keys, caches and venvs."
            cat "${TPUCTL_ROOT:-}/run/tpuctl/banner" 2>/dev/null || true
        fi
        ;;
esac
PROFILE

    put "$units/tpuctl-remove.service" <<UNIT
[Unit]
Description=Removes the tpuctl agent

[Service]
Type=simple
ExecStart=/usr/bin/env bash "$folder/adopted-host.sh" remove $bucket self
UNIT
    # As in startup.sh. Two variables keep libtpu away from /tmp/tpu_logs and its lock file, either
    # of which belongs to the first user to make it, and then stops all the others. The third keeps
    # apt from restarting the owner's services.
    put "$units/tpuctl-agent.service" <<UNIT
[Unit]
Description=tpuctl agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=simple
ExecStart=/usr/bin/env python3 -I -S "$folder/agent.pyz"
Environment="TPU_LOG_DIR=$state/tpu_logs" ALLOW_MULTIPLE_LIBTPU_LOAD=1 NEEDRESTART_SUSPEND=1
Restart=always
RestartSec=2
KillMode=mixed
OOMPolicy=continue
LimitMEMLOCK=infinity
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
UNIT
    systemctl daemon-reload && systemctl enable --quiet tpuctl-agent &&
        systemctl restart tpuctl-agent || exit
    echo "$id" | put "$folder/installed" || exit
}

# Deleting must never reach through a mount, into a bucket or onto a disk of the owner's.
unmount_ours() {
    [ -r /proc/self/mounts ] || return 0
    cut -d ' ' -f 2,4 /proc/self/mounts | sort -r | while read -r point options; do
        point=$(printf '%b' "${point//\\/\\0}")
        case "$point $options" in
            "$home"/* | "$state"/* | "$root"/*,user_id="$1",*) umount --lazy "$point" || exit ;;
        esac
    done
}

# The names are those of agent/run/runtime/. Docker keeps an image that someone else's container uses.
remove_containers() {
    local image id now
    [ -S "$root/run/docker.sock" ] || return 0
    if [ -e "$state/container" ]; then docker rm --force --volumes tpuctl-job; fi
    # Whole ids only, since Docker also takes a name, or the start of an id.
    grep -rhsxE '[0-9a-f]{64}' "$state/containers" | xargs -r docker rm --force --volumes
    # The owner may since have given a tag to an image of their own.
    python3 -I -S -c 'import json, sys
for entry in json.load(sys.stdin).items(): print(*entry)' <"$state/images.json" |
        while read -r image id; do
            now=$(docker image inspect --format '{{.Id}}' -- "$image")
            if [ "${id:-$now}" = "$now" ]; then docker rmi -- "$image"; fi
        done
}

# Only what belongs to the user tpuctl, and folders only once they are empty.
remove_files_of() {
    local uid=$1 path
    find "$root/tmp" "$root/var/tmp" "$root/dev/shm" -xdev -mindepth 1 -user "$uid" \
        ! -path '*/tpuctl-unsaved-*' -delete
    while read -r path; do
        find "$path" -xdev -user "$uid" -delete
        while path=${path%/*} && [ -n "$(find "$path" -maxdepth 0 -user "$uid")" ]; do
            rmdir "$path" || break
        done
    done <"$state/reserved-paths"
}

restore_fuse_conf() {
    [ -e "$state/changed-fuse.conf" ] || return 0
    python3 -I -S -c 'import pathlib, sys
file = pathlib.Path(sys.argv[1])
file.write_text(file.read_text().replace("\nuser_allow_other\n", "", 1))' "$root/etc/fuse.conf"
}

end_other_logins() {
    local session
    for session in $(loginctl show-user tpuctl --property Sessions --value 2>/dev/null); do
        grep -qs "/session-$session.scope" /proc/self/cgroup || loginctl terminate-session "$session"
    done
}

remove_agent() {
    local how=$1 saved="$root/run/tpuctl/all-saved" kept uid
    # The agent saves once more as it stops, and then writes this file.
    rm -f "$saved"
    systemctl stop tpuctl-agent 2>/dev/null
    end_other_logins
    remove_containers >/dev/null 2>&1
    uid=$(id -u tpuctl 2>/dev/null)
    unmount_ours "${uid:-none}" || fail "cannot unmount what is mounted in $home"
    if [ "$how" != purge ] && [ ! -e "$saved" ] && home_has_files ! -path "$home/run/*"; then
        kept="$root/var/tmp/tpuctl-unsaved-$(date +%s)"
        mkdir -p "${kept%/*}" && mkdir -m 700 "$kept" && mv "$home"/* "$kept" || exit
        chown -R -h root: "$kept"
        echo "kept ${kept#"$root"}"
    fi
    restore_fuse_conf
    if [ -n "$uid" ]; then
        remove_files_of "$uid" 2>/dev/null
        loginctl disable-linger tpuctl
    fi
    find "$home" -xdev -mindepth 1 ! -path "$home/.ssh" ! -path "$home/.ssh/authorized_keys" \
        -delete 2>/dev/null
    # userdel deletes the user's own group only while that is its primary one.
    if grep -qs '^tpuctl-login:' "$root/etc/group"; then
        [ -z "$uid" ] || usermod --gid tpuctl tpuctl
        groupdel tpuctl-login || fail "cannot delete the group tpuctl-login"
    fi
    systemctl disable --quiet tpuctl-agent 2>/dev/null
    rm -rf "$units"/tpuctl-{agent,remove}.service "$root/run/tpuctl" "$state" \
        "$root"/etc/{sudoers.d/tpuctl,profile.d/tpuctl.sh} \
        "$root"/etc/{security/limits.d,needrestart/conf.d}/tpuctl.conf || exit
    systemctl daemon-reload
    # Last, so that a removal that was cut short can be repeated.
    rm -rf "$folder" || exit
}

remove() {
    local bucket=$1 how=$2
    lock
    case $(adopter) in
        "$bucket") remove_agent "$how" ;;
        '') ;;
        *) return ;;
    esac
    # Only `down` can take the key out of the TPU's metadata, and it needs this user to log in.
    if [ "$how" = self ] && [ -s "$home/.ssh/authorized_keys" ]; then return; fi
    if id -u tpuctl >/dev/null 2>&1 && ! user_is_owners; then
        # It warns that the user is logged in, as this very session is.
        userdel --force tpuctl 2>/dev/null || fail "cannot delete the user tpuctl"
        find "$home" -xdev -delete 2>/dev/null
    fi
}

cd / || exit
case ${1-} in
    probe | install | remove) "$@" ;;
    *) fail "unknown verb" ;;
esac
echo "done"
