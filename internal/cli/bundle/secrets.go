package bundle

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/input"
)

const withheld = "(withheld)"

var (
	// relevant variables are listed, by name. No others are.
	relevant = regexp.MustCompile(`^(HALYARD|CUDA|NVIDIA|[NRM]CCL|HIP|HSA|ROCM|ROCR|AMD|GPU|MACA|MUSA|FI|UCX|NIXL|SLINGSHOT|SLURM|OMPI|PMIX?|TORCH|PYTORCH|LD)_` +
		`|^(LOCAL_)?(RANK|WORLD_SIZE)$|^MASTER_(ADDR|PORT)$`)
	// harmless ones show their value if that is plain, and the other relevant ones only if it is a switch.
	harmless = regexp.MustCompile(`^(` + strings.Join([]string{
		`HALYARD_(BACKEND|DEVICE|RANK|SIZE|SILENCE|WATCHDOG|TRANSPORT|NIC|[A-Z]+_(LIBRARY|SHIM))`,
		`[A-Z]+_VISIBLE_DEVICES`, `(CUDA|ROCM|HIP|MACA|MUSA)_(HOME|PATH|VERSION)`, `LD_(LIBRARY_PATH|PRELOAD)`,
		`CUDA_(DEVICE_ORDER|MODULE_LOADING)`, `NVIDIA_DRIVER_CAPABILITIES`, `HSA_OVERRIDE_GFX_VERSION`,
		`[NRM]CCL_(DEBUG|DEBUG_SUBSYS|ALGO|PROTO|NET|IB_HCA|SOCKET_IFNAME|P2P_LEVEL|NET_GDR_LEVEL|BUFFSIZE|VERSION)`,
		`FI_(PROVIDER|VERBS_IFACE|LOG_LEVEL|UNIVERSE_SIZE|MR_CACHE_MONITOR)`, `UCX_(TLS|NET_DEVICES)`, `SLURM_(JOB|STEP)_GPUS`,
	}, "|") + `)$`)
	plainValue  = regexp.MustCompile(`^[\w\s.,:;/^=+-]*$`)
	switchValue = regexp.MustCompile(`^(?i:-?\d{0,3}|true|false|on|off|yes|no)$`)

	secretName = regexp.MustCompile(`(?i)secret|passw|passphrase|credential|(token|key|auth|_pass|_pwd|cookie|_jwt)(_|\d|$)`)
	// A commonplace value, such as "1" or "true", is all over a report by chance.
	commonplace = regexp.MustCompile(`^(.{0,5}|\d{0,11})$`)
	// These stop at a backslash or a quote, so that JSON stays JSON.
	urlUser    = regexp.MustCompile(`(://)[^\s"\\]*@`)
	urlQuery   = regexp.MustCompile(`(://[^\s"\\?]*\?)[^\s"\\]+`)
	assignment = regexp.MustCompile(`(?i)((?:secret|passw(?:or)?d|token|api_?key)=)[^\s"\\]+`)
)

// environment is a process's variables, and knows which values are secret.
type environment struct {
	variables []string
	secrets   []string // the longest first, as another may be part of it
}

func newEnvironment(variables []string) environment {
	e := environment{variables: slices.Sorted(slices.Values(variables))}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if value := input.Clean(value); secretName.MatchString(name) && !commonplace.MatchString(value) {
			e.secrets = append(e.secrets, value)
		}
	}
	slices.SortFunc(e.secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return e
}

// scrub takes the secrets out of a text.
func (e environment) scrub(text string) string {
	for _, secret := range e.secrets {
		text = strings.ReplaceAll(text, secret, withheld)
	}
	text = urlUser.ReplaceAllString(text, "${1}"+withheld+"@")
	text = urlQuery.ReplaceAllString(text, "${1}"+withheld)
	return assignment.ReplaceAllString(text, "${1}"+withheld)
}

// forReports is the variables without their secrets. A report may quote, cut or wrap a value,
// after which scrub would not find it.
func (e environment) forReports() []string {
	variables := []string{} // to exec, nil means all
	for _, variable := range e.variables {
		if name, value, _ := strings.Cut(variable, "="); !secretName.MatchString(name) {
			variables = append(variables, name+"="+e.scrub(value))
		}
	}
	return variables
}

// list is the relevant variables, one a line.
func (e environment) list() string {
	var visible []string
	for _, backend := range device.Backends() {
		visible = append(visible, driver.SystemOf(backend).Visible...)
	}
	var text strings.Builder
	for _, variable := range e.variables {
		name, value, _ := strings.Cut(variable, "=")
		known := harmless.MatchString(name) || slices.Contains(visible, name)
		if !known && !relevant.MatchString(name) {
			continue
		}
		shown := withheld
		if !secretName.MatchString(name) && e.scrub(value) == value && !strings.Contains(value, "://") &&
			(known && plainValue.MatchString(value) || switchValue.MatchString(value)) {
			shown = strconv.Quote(value) // a stray space or carriage return may be the fault
		}
		fmt.Fprintf(&text, "%s=%s\n", name, shown)
	}
	return text.String()
}
