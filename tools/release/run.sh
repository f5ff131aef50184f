#!/bin/sh
# Tests and measures Halyard on this machine's GPUs, and writes one report into $OUT or
# the current folder. It changes no setting of any card. The exit status is 1 if a step
# fails, a case is not run, or there is no GPU.
set -u

kit=$(cd "$(dirname "$0")" && pwd)
out=${OUT:-.}
report=$out/halyard-report-$(date -u +%Y%m%dT%H%M%SZ).txt
began=$(date +%s)
deadline=$((began + 470)) # which leaves time to kill the last step within 8 minutes
python=${PYTHON:-python3}
results='' status=0

# Each step's share of the time, in seconds. With one backend they leave 20 for the machine's facts.
mixed_share=45 probe_share=55 device_share=65 ccl_share=65
bench_share=15 pytorch_share=150 sweep_share=25

mkdir -p "$out" && true >"$report" || exit 1
scratch=$(mktemp -d) || exit 1
output=$scratch/output
trap 'rm -rf "$scratch"' EXIT
# timeout takes its command out of the terminal's reach, so an interrupt is passed on.
trap 'kill ${!:-} 2>/dev/null; public <"$output" >>"$report"; exit 1' INT TERM

pattern_for() { printf '%s\n' "$1" | sed 's/[^[:alnum:]_/-]/./g'; }
home=$(pattern_for "${HOME:-}") host=$(pattern_for "$(uname -n)") kit_path=$(pattern_for "$kit")
[ ${#home} -gt 1 ] || home=/root

# public takes out what names the user, the machine or its cards.
public() {
	sed -E -e "s|$kit_path|KIT|g" -e "s|$home\\b|~|g" -e 's|/home/[^/ ]+|~|g' -e "s|\\b${host:-localhost}\\b|HOSTNAME|g" \
		-e 's/\b([0-9a-f]{4})[0-9a-f]{4}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b/\1.../g' -e 's/\b(GPU-[0-9a-f]{4})[0-9a-f]{12}\b/\1.../g' \
		-e 's/\b127\.0\.0\.1\b/loopback/g' -e 's/\b([0-9]{1,3}\.){3}[0-9]{1,3}\b/ADDRESS/g' \
		-e 's/\b[0-9a-f]{1,4}(:[0-9a-f]{1,4})*::([0-9a-f]{1,4}:)*[0-9a-f]{1,4}\b|\b([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}\b/ADDRESS/g'
}

say() { printf '%s\n' "$*" | public | tee -a "$report"; }

record() {
	case $1 in FAIL | 'NOT RUN') status=1 ;; esac
	results="$results
$*"
	say "$*"
}

# allow SHARE MOST sets seconds for the next step: its share, and up to MOST
# with the time that earlier steps have saved. Later steps keep their shares.
allow() {
	reserved=$((reserved - $1))
	seconds=$((deadline - $(date +%s) - reserved))
	[ "$seconds" -ge "$1" ] || seconds=$1
	[ "$seconds" -le "$2" ] || seconds=$2
}

# limited SECONDS COMMAND... ends a command, and its children, that outlasts those seconds
# or the deadline. Its output goes to $output and into the report, and its status to $code.
limited() {
	left=$((deadline - $(date +%s))) code=124
	[ "$1" -lt "$left" ] && left=$1
	shift
	true >"$output"
	[ "$left" -gt 0 ] || return 0
	timeout -k 2 "$left" "$@" </dev/null >"$output" 2>&1 &
	wait $!
	code=$?
	public <"$output" >>"$report"
}

# fact COMMAND... records what a command says, if this machine has it.
fact() {
	command -v "$1" >/dev/null || return 0
	printf '\n$ %s\n' "$*" >>"$report"
	limited 10 "$@"
}

# named_step NAME SECONDS COMMAND... records a command. One that skips exits with 77, and its last line says why.
named_step() {
	name=$1
	shift
	say "
== $name"
	limited "$@"
	case $code in
	0) record PASS "$name" ;;
	77) record SKIP "$name: $(sed -n '$p' "$output")" ;;
	124) record FAIL "$name: out of time" ;;
	*) record FAIL "$name: exit status $code" ;;
	esac
}

# step SECONDS PROGRAM ARGUMENT... runs one of the kit's programs.
step() {
	allowed=$1 program=$2
	shift 2
	named_step "$program${*:+ $*}" "$allowed" "$kit/bin/$program" "$@"
}

bench() {
	for backend in $backends; do
		allow $bench_share 60
		if "$kit/bin/devbench" "$1" --backend "$backend" --help 2>&1 | grep -q 'for "--backend" flag'; then
			record SKIP "devbench $1 --backend $backend: it compares with calls like CUDA's"
		else
			step "$seconds" devbench "$1" --backend "$backend"
		fi
	done
}

# The file $scratch/BACKEND has a line "STATUS NAME" for each case that has ended.
ended() { sed -n "s/^$1 //p" "$scratch/$backend" | sort -u; }
unrun() { grep -E -e "${CASES:-.}" "$kit/cases" | grep -vxF -e "$(ended '[a-z]*')"; }
count() { ended "$1" | grep -c .; }

# check TITLE SHARE CASE_SECONDS PATTERN EXCEPT runs those of the cases that are left.
check() {
	title=$1 share=$2 case_limit=$3
	for backend in $backends; do
		allow "$share" 480
		names=$(unrun | grep -E "$4" | grep -vE "$5" | paste -sd '|' -)
		[ -n "$names" ] || continue
		say "
== devinfo check --backend $backend: $title (up to $case_limit s a case)"
		limited "$seconds" "$kit/bin/devinfo" check --backend "$backend" --timeout "${case_limit}s" --run "^($names)\$"
		sed -En 's/^(pass|fail|skip)  ([^ ]+) .*/\1 \2/p' "$output" >>"$scratch/$backend"
		if [ $code = 124 ]; then
			say "Its time is up. The other cases get what is left at the end."
		elif [ $code != 0 ] && ! grep -q '^fail  ' "$output"; then
			record FAIL "devinfo check --backend $backend, $title: exit status $code"
		fi
		# A suite that found no collective library passes, so the summary says what it left out.
		untested=$(sed -n 's|^skip ccl/library: ||p' "$output")
		[ -z "$untested" ] || record SKIP "collectives: $untested"
	done
}

sum_up_checks() {
	for backend in $backends; do
		name="devinfo check --backend $backend"
		counts="$(count pass) passed, $(count fail) failed, $(count skip) skipped"
		failed=$(ended fail | paste -sd ' ' -) missing=$(unrun | paste -sd ' ' -)
		if [ -n "$failed" ]; then
			record FAIL "$name: $counts: $failed"
		elif [ -s "$scratch/$backend" ]; then
			record PASS "$name: $counts"
		fi
		[ -z "$missing" ] || record 'NOT RUN' "$name: $missing"
	done
}

say "Halyard hardware kit $(cat "$kit/version"), $(date -u)"
if ! grep -qE -e "${CASES:-.}" "$kit/cases"; then
	say "CASES matches no name in $kit/cases"
	exit 1
fi
[ -z "${CASES:-}" ] || record ONLY "the cases that match $CASES"
say "
== machine"
# With few connections, streams that the suite expects to run side by side wait for each other.
say "CUDA_DEVICE_MAX_CONNECTIONS is unset for this run${CUDA_DEVICE_MAX_CONNECTIONS:+; it was $CUDA_DEVICE_MAX_CONNECTIONS}."
unset CUDA_DEVICE_MAX_CONNECTIONS
say "Set, with their values:"
say "$(env | grep -E '^(HALYARD_SIM_[A-Z_]*|[A-Z_]*_VISIBLE_DEVICES|CUDA_MODULE_LOADING|[A-Z]*_LAUNCH_BLOCKING|GPU_MAX_HW_QUEUES)=' | sort)"
say "Also set: $(env | sed -En 's/^((HALYARD|[A-Z]+CCL|HSA)_[A-Z0-9_]*|LD_LIBRARY_PATH|LD_PRELOAD|(MACA|ROCM|MUSA|ASCEND)_[A-Z_]*(PATH|HOME))=.*/\1/p' | grep -v _SIM_ | sort | paste -sd ' ' -)"
fact uname -srm
fact grep PRETTY_NAME /etc/os-release
fact grep -m1 'model name' /proc/cpuinfo
fact nproc
fact grep MemTotal /proc/meminfo
fact getconf PAGESIZE
fact getconf GNU_LIBC_VERSION
# The tools' plain output would list other users' processes.
fact nvidia-smi --format=csv --query-gpu=name,driver_version,memory.total,memory.used,compute_mode,persistence_mode,mig.mode.current
fact nvidia-smi topo -m
fact rocm-smi --showproductname --showdriverversion --showmeminfo vram --showtopo
for tool in mx-smi mthreads-gmi 'npu-smi info' ixsmi; do
	command -v "${tool% *}" >/dev/null && fact sh -c "$tool"' | sed "/Process/,\$d"'
done

step 40 devinfo --all
# Its table of devices has rows such as "cuda:0".
gpus=$(sed -n 's/^\([a-z][a-z0-9_-]*:[0-9][0-9]*\) .*/\1/p' "$output" | grep -v ^host: | sort -u)
backends=$(echo "$gpus" | sed -n 's/:0$//p')
[ -n "$backends" ] || record FAIL "no GPU was found"
step 20 devinfo topo

# With several cards a case starts up to four drivers, and their collective library connects them.
case_seconds=30
echo "$gpus" | grep -q ':1$' && case_seconds=60

reserved=0
for backend in $backends; do
	true >"$scratch/$backend"
	reserved=$((reserved + mixed_share + device_share + ccl_share + 3 * bench_share + sweep_share))
	[ "$backend" != cuda ] || reserved=$((reserved + probe_share))
done
command -v "$python" >/dev/null && reserved=$((reserved + pytorch_share))

mixed='^(hybrid|rma|p2p|graph)/|^ccl/graph' sweeps='^(faults|leak)/|^ccl/leak' none='^$'
check 'mixed, routed and captured work' $mixed_share $case_seconds "$mixed" "$none"
if echo "$backends" | grep -qx cuda; then
	allow $probe_share 120
	named_step devprobe "$seconds" "$kit/bin/devprobe" --within $((seconds - 3))s
	answers=$(sed -n 's/^answers: //p' "$output")
	[ -z "$answers" ] || record ANSWERS "$answers"
fi
bench overhead
bench collective
check devices $device_share $case_seconds . "$mixed|$sweeps|^ccl/"
check collectives $ccl_share $case_seconds ^ccl/ "$mixed|$sweeps"
if command -v "$python" >/dev/null; then
	allow $pytorch_share 240
	named_step pytorch "$seconds" "$python" "$kit/python/check_pytorch.py"
else
	record SKIP "pytorch: there is no $python; PYTHON names another"
fi
bench copy
check 'faults and leaks' $sweep_share $((3 * case_seconds)) "$sweeps" "$none"
check 'what was cut short' 0 $case_seconds . "$sweeps"
check 'what was cut short' 0 $((3 * case_seconds)) . "$none"
sum_up_checks

say "
== summary, after $(($(date +%s) - began)) s$results"
echo "The report is $report"
exit $status
