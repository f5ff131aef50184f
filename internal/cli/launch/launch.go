// Package launch starts the ranks of a job on this machine, and waits for them all to end.
package launch

import (
	"cmp"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

const (
	// grace is how long ranks get to report a peer's failure before SIGTERM, and how
	// long the processes that ranks leave behind get to finish.
	grace = time.Second
	// killDelay is the time from the first signal that asks ranks to end to SIGKILL.
	killDelay = 5 * time.Second
)

// Options describe a run.
type Options struct {
	Size int
	// MinSize, unless it is 0, is how many processes must be running or have succeeded
	// for the job to go on after a failure.
	MinSize int
	// MaxRestarts counts replaced ranks and restarts of the whole job together.
	MaxRestarts int
	TagOutput   bool
	LogDir      string
	// Bind gives each rank its own share of this process's CPUs. It runs this program again,
	// which must call Run in the same way, to find the ranks' devices.
	Bind bool
}

// launcher is what outlasts a restart of the job.
type launcher struct {
	Options
	command     []string
	shares      []share // by slot, with Bind
	output      *output
	signals     chan os.Signal
	restarts    int
	interrupted bool // by a signal, so nothing more is started
}

// Run starts the ranks of the command and waits for them. They write to this process's
// standard output and error; rank 0 also has its input. If the job fails, Run stops it, and
// starts it again or returns a [*RankError]. It passes on the signals that end or suspend a job.
//
// Neither a rank nor its process group outlives the call, or this process.
func Run(command []string, options Options) error {
	// The kernel sends a parent-death signal when the starting thread ends, not its process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	out, err := newOutput(options.TagOutput, options.LogDir)
	if err != nil {
		return err
	}
	l := launcher{Options: options, command: command, output: out, signals: make(chan os.Signal, 8)}
	if l.Bind {
		if err := l.planBinding(); err != nil {
			return err
		}
	}
	signal.Notify(l.signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGTSTP, syscall.SIGCONT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(l.signals, syscall.SIGHUP)
	}
	err = l.runJobs()
	signal.Stop(l.signals) // so that one ends the wait for a reader of the output that has stalled
	return cmp.Or(err, out.wait(l.interrupted))
}

func (l *launcher) runJobs() error {
	for {
		err := newSupervisor(l).run()
		if !errors.As(err, new(*RankError)) || !l.mayRestart() {
			return err
		}
		l.restarts++
		l.output.note("%v; starting the job again (restart %d of %d)", err, l.restarts, l.MaxRestarts)
	}
}

func (l *launcher) mayRestart() bool { return !l.interrupted && l.restarts < l.MaxRestarts }
