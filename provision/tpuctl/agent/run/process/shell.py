"""Wraps a job's `setup` and `run` in bash so that failures in pipes and background jobs count."""

import subprocess

from tpuctl.agent.run.process.pipelines import instrumented
from tpuctl.agent.run.process.python_hook import PIPE_VARIABLE

# `pipefail` for the codes in "$@", except that a writer which lost its reader (141) has not failed.
_PIPEFAIL = (
    "_c=0; while [ $# -gt 0 ]; do case $1:$# in 141:1) _c=$1;; 0:* | 141:*) ;; *) _c=$1;; esac; "
    'shift; done; exit "$_c"'
)
# These call no function of ours, since `export -f` can carry them into another shell.
_AFTER_PIPELINE = f'( set -- "${{PIPESTATUS[@]}}"; {_PIPEFAIL} ) 2>/dev/null'
# curl says 23 and xargs 125 when they lose their reader. Elsewhere those are real failures.
_AFTER_HEAD = _AFTER_PIPELINE.replace("0:* |", "0:* | 23:* | 125:* |")
_AFTER_BACKGROUND = '{ _tpuctl_jobs+=("$!:$SECONDS:KIND:$BASH_SUBSHELL"); } 2>/dev/null'

# A plain `wait` would give 0 whatever happened; a job that the script killed has not failed.
# Without the TERM trap, the shell would end at once, and run its EXIT trap under a saving job.
# After `a | b &`, $! is the subshell that checks the pipeline, so `kill` must reach below it.
# A background command is noted as PID:SECONDS:KIND:SUBSHELL. All this suits macOS's bash 3.2 too.
_FUNCTIONS = r"""
_tpuctl_report() {
    local IFS=' ';
    [ ! -p "${_FIFO:-}" ] || printf '%s\0' "$*" 1<>"$_FIFO" || :;
};
_tpuctl_pipeline() ( _PIPEFAIL );
kill() {
    local IFS=$' \n' _word _job _stages=();
    for _word; do
        case $_word in -0) builtin kill "$@" || return $?; return 0 ;; esac;
        for _job in ${_tpuctl_jobs[@]+"${_tpuctl_jobs[@]}"}; do
            case $_job in "$_word":*:piped:*) _stages+=($(pgrep -P "$_word" || :)) ;; esac;
        done;
    done;
    _tpuctl_killed+=" $* ";
    builtin kill "$@" || return $?;
    [ "${#_stages[@]}" = 0 ] || builtin kill "${@:1:$#-1}" "${_stages[@]}" 2>/dev/null || :;
};
_tpuctl_count() {
    case ${_tpuctl_killed:-} in *[!0-9]"$2"[!0-9]*) [ "$1" != 137 ] || return 0 ;; esac;
    case $_tpuctl_code:$1 in 0:130 | 0:141 | 0:143) ;; 0:*) _tpuctl_code=$1 ;; esac;
};
wait() {
    local _tpuctl_code=0 _job _each _left=();
    _tpuctl_waited=yes;
    if [ $# -gt 0 ]; then
        for _job in ${_tpuctl_jobs[@]+"${_tpuctl_jobs[@]}"}; do
            case " $* " in *[!0-9]"${_job%%:*}"[!0-9]* | *" "[%-]*) ;; *) _left+=("$_job") ;; esac;
        done;
        _tpuctl_jobs=(${_left[@]+"${_left[@]}"});
        builtin wait "$@" || return $?;
        return 0;
    fi;
    for _job in ${_tpuctl_jobs[@]+"${_tpuctl_jobs[@]}"}; do
        [ "${_job##*:}" = "$BASH_SUBSHELL" ] || continue;
        builtin wait "${_job%%:*}" 2>/dev/null && continue || _each=$?;
        ! kill -0 "${_job%%:*}" 2>/dev/null || return "$_each";
        _tpuctl_count "$_each" "${_job%%:*}";
    done;
    _tpuctl_jobs=() _job='';
    while _each=0; builtin wait -n -p _job 2>/dev/null || _each=$?; [ -n "${_job:-}" ]; do
        _tpuctl_count "$_each" "$_job";
        _job='';
    done;
    [ "$_each" -le 128 ] || return "$_each";
    builtin wait || return $?;
    return "$_tpuctl_code";
};
_tpuctl_exit() {
    local job code began;
    for job in ${_tpuctl_jobs[@]+"${_tpuctl_jobs[@]}"}; do
        code=0 began=${job#*:};
        kill -0 "${job%%:*}" || builtin wait "${job%%:*}" || code=$?;
        case $code in 0 | 130 | 137 | 141 | 143) ;;
            *) _tpuctl_report background "${job%%:*}" "$code" $((SECONDS - ${began%%:*})) ;;
        esac;
    done;
};
trap '_tpuctl_pipeline "${PIPESTATUS[@]}" && set -- 0 || set -- $?;
    _tpuctl_report sigterm; exit "$1"' TERM;
""".replace("_FIFO", PIPE_VARIABLE).replace("_PIPEFAIL", _PIPEFAIL)

# In one line, so that bash's messages give the job's own line numbers.
_PRELUDE = " ".join(
    line.strip()
    for line in f"""{_FUNCTIONS}
    trap '{{ _tpuctl_exit; }} 2>/dev/null' EXIT;
    [ -z "${PIPE_VARIABLE}" ] || export BASH_ENV="${{BASH_ENV-${{{PIPE_VARIABLE}%/*}}/bash_env}}";
    export _TPUCTL_SHELL=$$;
    """.splitlines()
)

FOR_SCRIPTS = f"""
unset BASH_ENV
if [ "$PPID" = "${{_TPUCTL_SHELL:-}}" ]; then
{_FUNCTIONS}
_tpuctl_folder=$PWD
_tpuctl_source() (
    cd "$_tpuctl_folder"
    grep '^[[:space:]]*[^#[:space:]]' <<<"${{BASH_EXECUTION_STRING-$(cat "$0")}}"
)
# Before each command. `... | tee` is never a test, so its failure counts anywhere.
_tpuctl_tee() {{
    local IFS=' ' line=${{_tpuctl_tee_line:-}} before=${{_tpuctl_codes:-}} code=0
    _tpuctl_tee_line=
    case $1 in tee | 'tee '*) _tpuctl_tee_line=$2 ;; esac
    set -- "${{@:3:$#-3}}"
    _tpuctl_codes=$*
    # Codes that have not changed may be those of an earlier pipeline.
    [ -n "$line" ] && [ "$*" != "$before" ] && [[ ! -o pipefail ]] || return 0
    [ $# -gt 1 ] && [ "${{@:$#}}" = 0 ] || return 0
    _tpuctl_pipeline "$@" || code=$?
    # A script that looks at the codes itself, or expects a failure, is left to it.
    if [ "$code" != 0 ] && _tpuctl_source | grep -Eq 'PIPESTATUS|tee.*[|][|] *(true|:)'; then
        code=0
    fi
    [ "$code" = 0 ] || [[ ! -o errexit ]] || exit "$code"
    _tpuctl_teed[line]=$code
}}
# The last word keeps `$_` as it was.
trap '{{ _tpuctl_tee "$BASH_COMMAND" "$LINENO" "${{PIPESTATUS[@]}}" "$_"; }} 2>/dev/null' DEBUG
_tpuctl_script_exit() {{
    local code=$1 command=$2 teed
    shift 2
    # Nothing noted this script's background commands, but bash knows the last.
    if [ -n "${{!:-}}" ] && [ -z "${{_tpuctl_waited:-}}" ]; then
        # `<(...)` sets $! too, and its code does not count.
        case "$(_tpuctl_source) " in
            *'<('*) ;;
            *[!\\&]\\&[[:space:]]*) _tpuctl_jobs=("$!:0::0") ;;
        esac
    fi
    _tpuctl_exit
    for teed in ${{_tpuctl_teed[@]+"${{_tpuctl_teed[@]}}"}}; do
        [ "$code" != 0 ] || [ "$teed" = 0 ] || exit "$teed"
    done
    # With code 0, a pipeline whose last command failed was a condition, or was negated.
    case $code:${{@:$#}}:$command in 0:0:exit*) return 0 ;; 0:0:*) ;; *) return 0 ;; esac
    _tpuctl_pipeline "$@" && return 0 || code=$?
    [[ $(_tpuctl_source | tail -1) =~ \\|\\|\\ *(true|:) ]] || exit "$code"
}}
trap '{{ _tpuctl_script_exit $? "$BASH_COMMAND" "${{PIPESTATUS[@]}}"; }} 2>/dev/null' EXIT
fi
"""
"""For a bash script that the job calls. It keeps its own options, but its last pipeline counts,
and any into `tee`."""


def command(source: str, name: str, *arguments: str) -> list[str]:
    checked = instrumented(
        source,
        after_pipeline=_AFTER_PIPELINE,
        after_head=_AFTER_HEAD,
        after_background=_AFTER_BACKGROUND,
    )
    if checked != source and not _parses(checked):
        checked = f"set -o pipefail; {source}"
    return ["bash", "-ec", _PRELUDE + checked, name, *arguments]


def _parses(source: str) -> bool:
    check = ["bash", "-O", "extglob", "-n"]
    text = source.encode(errors="surrogateescape")
    return subprocess.run(check, input=text, capture_output=True).returncode == 0
