# shellcheck shell=bash
# What the scripts beside this one share. It reads their arguments, N OUT PROGRAM [ARGUMENT]..., and gives the
# steps of the job as shell commands, which any machine with the same folders can run.

fail() {
    echo "${0##*/}: error: $*" >&2
    exit 2
}

((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) || fail "this needs bash 4.4 or later; put one first on PATH"

usage="usage: ${0##*/} N OUT gguf-quantize|gguf-imatrix MODEL [ARGUMENT]..."
if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    echo "$usage"
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    exit
fi
if (($# < 4)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then fail "$usage"; fi
shards=$1 output=$2 arguments=("${@:4}")
program=$(type -P -- "$3") || fail "$3 is not found; install it, or give its path"
[[ $program == /* ]] || program=$PWD/$program

has_option() {
    local argument option
    for argument in "${arguments[@]}"; do
        for option; do [[ ${argument%%=*} != "$option" ]] || return 0; done
    done
    return 1
}

# With one of these the shards would not write the parts, and older ones might be joined in their place.
for option in -o --output --output-file --shard --states --dry-run --list-devices -h --help --help-as --version; do
    ! has_option "$option" || fail "$option cannot be given to the shards; leave it out"
done
[[ $output != *-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf ]] ||
    fail "$output is the name of a part; give that of the joined file"

# Parts are always GGUF, so the format of an imatrix is for the join.
format=()
for ((i = 0; i < ${#arguments[@]}; i++)); do
    [[ ${arguments[i]%%=*} == --output-format ]] || continue
    if [[ ${arguments[i]} == *=* ]]; then format=("${arguments[i]}"); else format=("${arguments[@]:i:2}"); fi
    arguments=("${arguments[@]:0:i}" "${arguments[@]:i+${#format[@]}}")
done

part() { printf '%s-%05d-of-%05d.gguf' "${output%.gguf}" "$1" "$shards"; }

# Every shard runs once in each round, with the round's option.
rounds=("")
case ${program##*/} in
gguf-quantize)
    if has_option --calibrate -f --file; then rounds=(--states "${rounds[@]}"); fi
    join=("${program%/*}/gguf-edit" -m "$(part 1)" --merge -o "$output")
    [[ -x ${join[0]} ]] || fail "${join[0]} is not found, and joins the parts; install it beside $program"
    ((${#format[@]} == 0)) || fail "--output-format belongs to gguf-imatrix; leave it out"
    ;;
gguf-imatrix) join=("$program" --in-file "$(part 1)" -o "$output" "${format[@]}") ;;
*) fail "$usage" ;;
esac
if has_option --force; then
    join+=(--force)
elif [[ -e $output ]]; then
    fail "$output exists already; add --force to replace it"
fi

# ROUND K, where K may be a variable for the worker's shell to expand.
shard_command() {
    echo "cd ${PWD@Q} && exec ${program@Q} -o ${output@Q} $1 --shard $2/$shards ${arguments[*]@Q}"
}

# The pattern also takes the saved states, and the temporary files of workers that were killed.
join_command() {
    local stem=${output%.gguf}
    echo "cd ${PWD@Q} && ${join[*]@Q} && rm -f -- ${stem@Q}-?????-of-$(printf %05d "$shards").gguf{,.states,*.tmp}"
}
