#!/bin/bash
# Runs as root at every boot of a TPU host or the controller VM, and starts the agent.
#
# The agent enforces the limits, so it must start even on a full disk. It lives under /run, which
# is in memory, and no step that writes to the disk may end this script.
set -uo pipefail

root="${TPUCTL_ROOT:-}"
agent="$root/run/tpuctl/agent.pyz"

# Writes its input to a file atomically.
put() {
    mkdir -p "${1%/*}" && cat >"$1.$$" && mv "$1.$$" "$1" && return
    rm -f "$1.$$"
    return 1
}

# libtpu logs here, whichever user loads it.
mkdir -p "$root/tmp/tpu_logs" && chmod 1777 "$root/tmp/tpu_logs"

# JAX starts and stops much more slowly without huge pages.
pages="$root/sys/kernel/mm/transparent_hugepage/enabled"
if [ -w "$pages" ]; then
    echo always >"$pages"
fi

# Jobs run as this user. It has sudo, as anyone who logs in to such a VM does.
# Google's guest agent makes it too, for its SSH key, and may hold the lock on the password file.
for _ in 1 2 3 4 5 6 7 8 9 10; do
    id -u tpuctl >/dev/null 2>&1 && break
    useradd --create-home --home-dir "$root/home/tpuctl" --shell /bin/bash tpuctl || sleep 1
done
echo 'tpuctl ALL=(ALL) NOPASSWD:ALL' | put "$root/etc/sudoers.d/tpuctl"

# Google's guest agent grants this only to the users that it makes itself.
if grep -qs '^docker:' "$root/etc/group"; then
    for _ in 1 2 3; do
        usermod --append --groups docker tpuctl && break
        sleep 1
    done
fi

# Logins get a group that jobs lack, so that the agent can tell who made a file in the home.
if grep -qs '^tpuctl:' "$root/etc/group"; then
    for _ in 1 2 3; do
        [ "$(id -gn tpuctl)" = tpuctl-login ] && break
        groupadd --force --system tpuctl-login && usermod --gid tpuctl-login tpuctl && break
        sleep 1
    done
    # The agent gives a job's files the owner and group of this folder.
    chown -h tpuctl:tpuctl "$root/home/tpuctl"
fi

# A job is not a login session, so after the last logout logind would delete what it keeps in /dev/shm.
loginctl enable-linger tpuctl

# sudo and sshd reset the limits that the agent's unit gives. libtpu needs both of these.
put "$root/etc/security/limits.d/tpuctl.conf" <<'LIMITS'
root   - memlock unlimited
root   - nofile  1048576
tpuctl - memlock unlimited
tpuctl - nofile  1048576
LIMITS

# Unattended upgrades would take apt's locks, and replace libraries under a running job.
put "$root/etc/apt/apt.conf.d/99tpuctl" <<'APT'
APT::Periodic::Enable "0";
DPkg::Lock::Timeout "600";
APT

# No setting makes `update` wait for its lock, or apt recover from an install that was cut short.
for name in apt apt-get; do
    put "$root/usr/local/bin/$name" <<'APT' && chmod +x "$root/usr/local/bin/$name"
#!/bin/sh
# From tpuctl: waits for another apt, finishes an interrupted install, and then runs the real one.
locked() {
    find /proc/[0-9]*/fd \( -lname '/var/lib/dpkg/lock*' -o -lname /var/lib/apt/lists/lock \
        -o -lname /var/cache/apt/archives/lock \) -print -quit 2>/dev/null | grep -q .
}
in_state() {
    dpkg-query -Wf '${db:Status-Abbrev} ${binary:Package}\n' | sed -n "s/^.[$1]. //p"
}
case "$(id -u) $* " in
    0*" update "* | 0*"install "* | 0*"upgrade "* | 0*"remove "* | 0*" purge "* | 0*" build-dep "*)
        waited=0
        while [ $((waited += 1)) -le 600 ] && locked; do
            [ "$waited" != 1 ] || echo 'tpuctl: waiting for another apt to finish' >&2
            sleep 1
        done
        if [ -n "$(ls /var/lib/dpkg/updates; in_state UFH)" ]; then (
            echo 'tpuctl: finishing an install that was interrupted'
            export DEBIAN_FRONTEND=noninteractive
            dpkg --configure --pending --force-confold
            /usr/bin/apt-get install -qq --fix-broken --no-remove --reinstall $(in_state H)
        ) </dev/null >&2; fi
        ;;
esac
exec "/usr/bin/${0##*/}" "$@"
APT
done

# The agent saves this folder. It is made here too for `cp`, which starts no login shell.
if [ ! -e "$root/home/tpuctl/work" ] && mkdir -p "$root/home/tpuctl/work"; then
    chown -h tpuctl: "$root/home/tpuctl/work"
fi

put "$root/etc/profile.d/tpuctl.sh" <<'PROFILE'
# Logins land in ~/work. Commands and scripts stay where they are, and see no banner.
case $HOME in
    "${TPUCTL_ROOT:-}"/home/*)
        mkdir -p "$HOME/work" 2>/dev/null
        case $- in
            *i*)
                # A new tmux window is a login shell too, and has a folder of its own choosing.
                if [ "$PWD" = "$HOME" ] && cd "$HOME/work" && [ -z "${TMUX:-}" ]; then
                    echo "tpuctl saves ~/work and your home, except ~/.*, keys, caches and venvs."
                    echo "All other files are lost when this machine is deleted."
                    cat "${TPUCTL_ROOT:-}/run/tpuctl/banner" 2>/dev/null || true
                fi
                ;;
        esac
        ;;
esac
PROFILE

# Ubuntu restarts the services whose libraries apt has upgraded, which here would end the job.
put "$root/etc/needrestart/conf.d/tpuctl.conf" <<'PERL'
$nrconf{override_rc}{qr(^tpuctl-agent)} = 0;
PERL

mkdir -p "${agent%/*}"
python3 -I -S - "$agent.$$" <<'PYTHON' || exit
import base64, http.client, os, sys, time, zlib

server = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
for _ in range(60):
    try:
        connection = http.client.HTTPConnection(server, timeout=10)
        path = "/computeMetadata/v1/instance/attributes/tpuctl-agent"
        connection.request("GET", path, headers={"Metadata-Flavor": "Google"})
        reply = connection.getresponse()
        if reply.status == 200:
            with open(sys.argv[1], "wb") as agent:
                agent.write(zlib.decompress(base64.b85decode(reply.read())))
            break
    except (OSError, http.client.HTTPException) as error:
        print(error, file=sys.stderr)
    time.sleep(2)
else:
    sys.exit("tpuctl: the metadata server did not return the agent")
PYTHON
mv "$agent.$$" "$agent"

# KillMode: only the agent gets SIGTERM, so it knows that the job did not end by itself.
# OOMPolicy: a job that runs out of memory must not take the agent, and so the report, with it.
put "$root/run/systemd/system/tpuctl-agent.service" <<UNIT
[Unit]
Description=tpuctl agent
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=simple
ExecStart=/usr/bin/env python3 -I -S "$agent"
Restart=always
RestartSec=2
KillMode=mixed
OOMPolicy=continue
LimitMEMLOCK=infinity
LimitNOFILE=1048576
UNIT

# Google's guest agent saves this script to the disk before it runs it, which a full disk prevents.
# So a copy runs at each boot too. Whichever comes second finds the agent started.
put "$root/opt/tpuctl/startup.sh" <"${BASH_SOURCE[0]}"
put "$root/etc/systemd/system/tpuctl-startup.service" <<UNIT
[Unit]
Description=Starts the tpuctl agent
Wants=network-online.target
After=network-online.target

[Service]
Type=simple
ExecStart=/usr/bin/env bash "$root/opt/tpuctl/startup.sh"

[Install]
WantedBy=multi-user.target
UNIT

systemctl daemon-reload
systemctl enable --quiet tpuctl-startup.service
systemctl start --no-block tpuctl-agent.service
