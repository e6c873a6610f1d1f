"""SkyPilot compatibility: its variables, ~/sky_workdir, its lenient shell, and a conda shim."""

import json
import re

from tpuctl.agent.run.workspace import Workspace
from tpuctl.protocol import conda
from tpuctl.protocol.runs.records import SKYPILOT_VARIABLES, RunRequest

# SkyPilot's shell continues after a failure, and tasks rely on that for cleanup and diagnostics.
# Any other failure still ends the job, which would otherwise succeed because of its last `echo`.
_MAY_FAIL = (
    "conda|source|[.]|git clone|rm|rmdir|mkdir|ln|chmod|chown|pkill|killall|fuser|lsof|ls|cat"
    "|grep|which|pip3? (uninstall|show)|apt|apt-get|nvidia-smi|tpu-info|ulimit|sysctl|umount"
)
# -E is for work that fails inside a function or a subshell. If only the last command of a pipeline
# fails and is one of these, as in `pip list | grep jax`, the check that shell.py adds is skipped.
_LENIENT = f"""
_tpuctl_may_fail='^(sudo +(-[^ ]+ +)*)?([A-Z_]+=[^ ]* +)*({_MAY_FAIL})( |$)|_tpuctl_absent';
set +e -E;
trap '_tpuctl_failed=$? _tpuctl_stages=${{PIPESTATUS[*]}};
    if [[ $BASH_COMMAND =~ $_tpuctl_may_fail ]]; then _tpuctl_excused=$_tpuctl_stages;
    elif [[ ${{_tpuctl_excused:-}} =~ ^(0\\ )+[0-9]+$ && $BASH_COMMAND = "( set -- "* ]];
    then _tpuctl_excused=;
    else exit "$_tpuctl_failed"; fi' ERR;
"""
_AFTER_ACTIVATE = re.compile(r"\bactivate\b[^;\n]*[;\n][^;\n]*\$\?")

# Every environment is a link to the job's own. As with conda, one cannot be activated before it
# has been created, which is how tasks find out whether to install.
_CONDA = r"""
export CONDA_PREFIX=$VIRTUAL_ENV _TPUCTL_CONDA=$VIRTUAL_ENV;
mkdir -p "$CONDA_PREFIX/envs" "$CONDA_PREFIX/etc/profile.d";
: >"$CONDA_PREFIX/etc/profile.d/conda.sh";
conda() {
    local verb=${1:-} envs=$_TPUCTL_CONDA/envs name=base word packages=();
    [ "$verb" != env ] || { shift; verb="env ${1:-}"; };
    case "$*" in info\ *-e | info\ *--envs) verb='env list' ;; esac;
    shift;
    while [ $# -gt 0 ]; do
        case $1 in
            -n | --name | -p | --prefix) name=${2##*/}; shift ;;
            --name=* | --prefix=*) name=${1##*[=/]} ;;
            WITH_VALUE) shift ;;
            -*) ;;
            *) [ "$verb" != run ] || break; word=${1##*::};
                case $verb:$word in
                    activate:*) name=${word##*/} ;;
                    *:python | *:python[=\<\>~]* | *:pip) ;;
                    *:*[\<\>=]=*) packages+=("$word") ;;
                    *:*=*) word=${word%.\*}; packages+=("${word/=/==}.*") ;;
                    *) packages+=("$word") ;;
                esac ;;
        esac;
        shift;
    done;
    case $verb in
        activate | run | list) if [ "$name" != base ] && [ ! -L "$envs/$name" ]; then
            echo "conda: there is no environment $name yet" >&2;
            return "${_tpuctl_absent:-1}"; fi ;;
    esac;
    case $verb in
        activate) export CONDA_DEFAULT_ENV=$name ;;
        run) "$@" || exit ;;
        create | install)
            [ "${#packages[@]}" = 0 ] || pip install "${packages[@]}" || exit;
            [ "$verb" = install ] || ln -sfn .. "$envs/$name" ;;
        remove | 'env remove') rm -f "$envs/$name" ;;
        'env list') for word in base $(ls "$envs"); do echo "$word  $envs/$word"; done ;;
        info) echo "$_TPUCTL_CONDA" ;;
        list) pip list ;;
        --version) echo "conda (emulated by tpuctl)" ;;
        IGNORED_VERBS) ;;
        **) echo "tpuctl: conda $verb is not supported: the TPU has no conda" >&2; exit 1 ;;
    esac;
};
export -f conda;
""".replace("WITH_VALUE", "|".join(conda.OPTIONS_WITH_VALUE)).replace(
    "IGNORED_VERBS", "|".join(conda.IGNORED_COMMANDS)
)
# A setup runs again because something has changed, and must not skip its installs.
_REMOVE_ENVS = 'rm -rf "$VIRTUAL_ENV/envs";'


def prelude(request: RunRequest, source: str, *, is_setup: bool) -> str:
    """Shell source to go before the job's. It is one line, to keep bash's line numbers true."""
    parts = [_REMOVE_ENVS * is_setup, _CONDA] * request.conda
    if request.skypilot or (request.conda and _AFTER_ACTIVATE.search(source)):
        # A script that looks at exit codes deals with failures itself.
        checks = re.search(r"\$\?|\bset \+e", _AFTER_ACTIVATE.sub("", source))
        # No check follows a pipeline whose codes the script reads, so none may stay excused.
        lenient = _LENIENT.replace("=$_tpuctl_stages", "=") if "PIPESTATUS" in source else _LENIENT
        parts.append("set +e;" if checks else lenient)
    return "".join(f"{line.strip()} " for line in "\n".join(parts).splitlines() if line)


def variables(space: Workspace) -> dict[str, str]:
    """As in SkyPilot, each host of a slice counts as a node."""
    if not space.request.skypilot:
        return {}
    me, request = space.me, space.request
    cluster = {"cluster_name": me.config.cluster, "cloud": "GCP", "zone": me.config.zone}
    facts = {
        "rank": me.worker,
        "hosts": me.config.hosts,
        "addresses": "\n".join(me.addresses),
        "id": request.id,
        "number": request.number,
        "user": request.submitted_by.partition("@")[0],
        "cluster": json.dumps(cluster | {"region": me.config.zone.rpartition("-")[0]}),
    }
    return {name: value.format_map(facts) for name, value in SKYPILOT_VARIABLES.items()}


def link_workdir(space: Workspace) -> None:
    link = space.machine.home / "sky_workdir"
    if space.request.skypilot and not (link.is_symlink() or link.exists()):
        link.symlink_to(space.code.relative_to(link.parent))
