package bundle

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/verify/subprocess"
)

// Report is a file that this program prints when it is run with the arguments.
type Report struct {
	File string
	Args []string
}

const maxReport = 32 << 20

// output drops what is beyond its limit, since a full pipe would block the child.
type output struct {
	text  strings.Builder
	limit int
	cut   bool
}

func (o *output) Write(b []byte) (int, error) {
	room := o.limit - o.text.Len()
	o.cut = o.cut || len(b) > room
	o.text.Write(b[:min(len(b), room)])
	return len(b), nil
}

// run keeps what a report has printed, also if it then fails.
func (r Report) run(ctx context.Context, env environment, timeout time.Duration) part {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stdout, stderr := &output{limit: maxReport}, &output{limit: 64 << 10}
	cmd := subprocess.Command(ctx, nil, r.Args)
	cmd.Env, cmd.Stdout, cmd.Stderr = env.forReports(), stdout, stderr
	cmd.WaitDelay = time.Second // a driver may have passed the pipes on to a daemon
	err := subprocess.Start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	p := part{name: r.File, content: stdout.text.String()}
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case stdout.cut:
		p.failure = fmt.Errorf("it is cut at %d MiB", maxReport>>20)
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
	case ctx.Err() != nil:
		p.failure = fmt.Errorf("it did not finish within %v", timeout)
	case exited && exit.ExitCode() == 1 && p.content != "": // it has found a problem, and has said which
	default:
		cause, _, _ := strings.Cut(env.scrub(stderr.text.String()), "\n")
		p.failure = fmt.Errorf("%w: %s", err, input.Quote(cause))
	}
	return p
}
