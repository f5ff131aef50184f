package launch

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/verify/subprocess"
	"github.com/halyard/halyard/topo"
)

const (
	maxCPUs = 8192 // that Linux can be built for

	devicesQuestion = "NUMA nodes of the ranks' devices"
	// devicesTimeout allows for a driver that must first wake up eight GPUs.
	devicesTimeout = time.Minute
)

// planBinding divides the CPUs that this thread may use among the slots.
func (l *launcher) planBinding() error {
	cpus, err := affinity()
	if err != nil {
		return err
	}
	machine, err := topo.Discover(topo.Options{})
	if err != nil {
		return err
	}
	nodes, err := askDeviceNodes(machine, l.Size)
	if err != nil {
		l.output.note("binding the ranks without regard to their devices: %v", err)
		nodes = slices.Repeat([]int{topo.UnknownNode}, l.Size)
	}
	l.shares = place(machine.Cores(cpus), nodes)
	return nil
}

// askDeviceNodes is deviceNodes in a child process, so that the launcher loads no driver and
// survives one that crashes or hangs. The child has the same arguments, so it gets here too.
func askDeviceNodes(machine *topo.Machine, size int) ([]int, error) {
	type answer struct {
		Nodes   []int
		Failure string
	}
	subprocess.Serve(devicesQuestion, func(func(answer)) answer {
		nodes, err := deviceNodes(machine, size)
		if err != nil {
			return answer{Failure: err.Error()}
		}
		return answer{Nodes: nodes}
	})
	got, err := subprocess.Ask[answer](context.Background(), devicesQuestion, devicesTimeout)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the process that lists them %w", err)
	case got.Failure != "":
		return nil, errors.New(got.Failure)
	}
	return got.Nodes, nil
}

// deviceNodes returns, for each rank, the NUMA node of the device that Init will choose.
func deviceNodes(machine *topo.Machine, size int) ([]int, error) {
	selection := backends.Selection{}.WithDefaults()
	_, infos, err := selection.List()
	if err != nil {
		return nil, err
	}
	nodes := make([]int, size)
	for rank := range nodes {
		_, index, err := selection.Find(rank)
		if err != nil {
			return nil, err
		}
		where, _ := machine.Locate(infos[index].BusID) // the node is unknown if it is not found
		nodes[rank] = where.Node
	}
	return nodes, nil
}

// start starts a slot's process. To be bound from its first instruction, the process inherits
// the affinity of the thread that [Run] has locked. A spare thread's end would kill it.
func (l *launcher) start(cmd *exec.Cmd, slot int) error {
	if !l.Bind {
		return cmd.Start()
	}
	own, err := affinity()
	if err != nil {
		return err
	}
	if err := setAffinity(l.shares[slot].cpus); err != nil {
		return err
	}
	defer func() {
		if err := setAffinity(own); err != nil { // no reason to give up a rank that has started
			l.output.note("the launcher stays on the CPUs of rank %d: %v", slot, err)
		}
	}()
	return cmd.Start()
}

// affinity returns the CPUs that this thread may use.
func affinity() (cpus []int, err error) {
	set := unix.NewCPUSet(maxCPUs)
	if err := unix.SchedGetaffinityDynamic(0, set); err != nil {
		return nil, fmt.Errorf("cannot read the CPU affinity (--bind): %w", err)
	}
	for cpu := range maxCPUs {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

func setAffinity(cpus []int) error {
	set := unix.NewCPUSet(maxCPUs)
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	if err := unix.SchedSetaffinityDynamic(0, set); err != nil {
		return fmt.Errorf("cannot bind to CPUs %v (--bind): %w", cpus, err)
	}
	return nil
}
