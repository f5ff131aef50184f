#!/bin/sh
# Tests and measures Halyard on this machine's GPUs, and writes one report into $OUT or
# the current folder. It changes no setting of any card. The exit status is 1 if a step
# fails or there is no GPU.
set -u

kit=$(cd "$(dirname "$0")" && pwd)
out=${OUT:-.}
report=$out/halyard-report-$(date -u +%Y%m%dT%H%M%SZ).txt
deadline=$(($(date +%s) + 480))
results='' status=0

mkdir -p "$out" && true >"$report" || exit 1

# timeout takes its command out of the terminal's reach, so an interrupt is passed on.
trap 'kill ${!:-} 2>/dev/null; exit 1' INT TERM

say() { printf '%s\n' "$*" | tee -a "$report"; }

record() {
	[ "$1" != FAIL ] || status=1
	results="$results
$*"
	say "$*"
}

# limited SECONDS COMMAND... ends a command, and its children, that outlasts those
# seconds or the deadline.
limited() {
	seconds=$((deadline - $(date +%s)))
	[ "$1" -lt "$seconds" ] && seconds=$1
	shift
	[ "$seconds" -gt 0 ] || return 124
	timeout -k 5 "$seconds" "$@" </dev/null &
	wait $!
}

# fact COMMAND... records what a command says, if this machine has it.
fact() {
	command -v "$1" >/dev/null || return 0
	printf '\n$ %s\n' "$*" >>"$report"
	limited 15 "$@" >>"$report" 2>&1
}

# named_step NAME SECONDS COMMAND... records a command. One that skips exits with 77, and its last line says why.
named_step() {
	name=$1
	shift
	say "
== $name"
	limited "$@" >>"$report" 2>&1
	code=$?
	case $code in
	0) record PASS "$name" ;;
	77) record SKIP "$name: $(sed -n '$p' "$report")" ;;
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

say "Halyard hardware kit $(cat "$kit/version"), $(date -u)"
say "
== machine"
fact uname -srm
fact grep PRETTY_NAME /etc/os-release
fact grep -m1 'model name' /proc/cpuinfo
fact nproc
fact grep MemTotal /proc/meminfo
fact getconf PAGESIZE
fact getconf GNU_LIBC_VERSION
fact sh -c 'env | grep -E "^(HALYARD_(SIM_.*|.*_LIBRARY|MACA_SHIM)|(CUDA|MACA)_VISIBLE_DEVICES|NCCL_.*|MCCL_.*|VIRTUAL_ENV|CONDA_PREFIX|MACA_PATH|LD_LIBRARY_PATH)="'
fact nvidia-smi
fact nvidia-smi topo -m
fact mx-smi

step 60 devinfo
# The report has the table of devices by now, with rows such as "cuda:0".
backends=$(sed -n 's/^\([a-z][a-z]*\):0 .*/\1/p' "$report" | grep -vx host | sort -u)
[ -n "$backends" ] || record FAIL "no GPU was found"
step 60 devinfo topo

# The benchmarks are short, so they go first: the suite may take all the time that is left.
for backend in $backends; do
	step 60 devbench copy --backend "$backend"
	step 60 devbench overhead --backend "$backend"
done
python=${PYTHON:-python3}
if command -v "$python" >/dev/null; then
	named_step pytorch 180 "$python" "$kit/python/check_pytorch.py"
else
	record SKIP "pytorch: there is no $python; PYTHON names another"
fi
for backend in $backends; do
	step 480 devinfo check --backend "$backend"
done
# A suite that found no collective library passes, so the summary says what it left out.
untested=$(sed -n 's|^skip ccl/library: |SKIP collectives: |p' "$report")
[ -z "$untested" ] || results="$results
$untested"

say "
== summary$results"
echo "The report is $report"
exit $status
