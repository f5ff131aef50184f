// Package launcher reads a process's place in its job from the variables that
// halyard run, torchrun, mpirun, srun or Kubernetes set.
package launcher

import (
	"os"
	"strconv"
	"strings"

	"github.com/halyard/halyard/errs"
)

// The variables that halyard run sets.
const (
	RankVariable = "HALYARD_RANK"
	SizeVariable = "HALYARD_SIZE"
	JobVariable  = "HALYARD_JOB"
)

const podIndexVariable = "JOB_COMPLETION_INDEX"

// Place is a process's place in its job.
type Place struct {
	Rank, Size int
	// LocalSize is the number of ranks on this machine, or Size if the launcher does not say.
	LocalSize int
	// Identity is equal for all ranks of this launch and differs from any other
	// launch's on this machine. It is empty if there is nothing to tell by.
	Identity string
	// Launch is the part of that which is equal on all machines.
	Launch string
	// Host is rank 0's, and Port one that is likely free there, if the launcher tells.
	Host string
	Port int
}

// convention is one launcher's variables.
type convention struct {
	rank, size, localSize string
	// proof, if set, must be present too: the others also appear where this launcher did not start us.
	proof string
	// identity must all be present to name the launch; detail adds to them.
	identity, detail []string
	// byAncestor says that failing those, the process that started the ranks names the launch.
	byAncestor bool
	// leader, if set, returns the place's Host and Port.
	leader func() (string, int)
}

// Launchers nest, so the innermost comes first.
var conventions = []convention{
	{
		rank: "RANK", size: "WORLD_SIZE", localSize: "LOCAL_WORLD_SIZE", byAncestor: true, leader: torchrunLeader,
		// The run id defaults to "none", but two agents cannot hold one port.
		identity: []string{"MASTER_ADDR", "MASTER_PORT"}, detail: []string{"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"},
	},
	{
		rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", localSize: "OMPI_COMM_WORLD_LOCAL_SIZE", byAncestor: true,
		identity: []string{"PMIX_NAMESPACE"}, detail: []string{"PMIX_SERVER_URI2"},
	},
	{rank: "PMI_RANK", size: "PMI_SIZE", localSize: "MPI_LOCALNRANKS", detail: []string{"PMI_FD"}, byAncestor: true},
	// Hydra in port mode tells the job's size only over its socket; on one machine it is the local size.
	{rank: "PMI_ID", size: "MPI_LOCALNRANKS", proof: "PMI_PORT", identity: []string{"PMI_PORT"}},
	// A batch script has SLURM_PROCID too, but only srun makes a step.
	{rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", identity: []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, leader: slurmLeader},
	// A Kubernetes indexed Job does not tell its size.
	{rank: podIndexVariable, size: SizeVariable},
}

// Detect returns this process's place. With no launcher it is rank 0 of 1.
func Detect() (Place, error) {
	switch hasRank, hasSize := os.Getenv(RankVariable) != "", os.Getenv(SizeVariable) != ""; {
	case !hasRank && os.Getenv(podIndexVariable) != "":
	case hasRank != hasSize:
		return Place{}, errs.New(errs.ErrInvalidArgument, "%s and %s must be set together", RankVariable, SizeVariable)
	case hasRank:
		place, err := convention{rank: RankVariable, size: SizeVariable}.read()
		return Given(place.Rank, place.Size), err
	}
	for _, c := range conventions {
		if c.started() {
			return c.read()
		}
	}
	return Place{Size: 1, LocalSize: 1}, nil
}

// Given returns the place of a rank that was told its rank and size. A launcher
// around it still says which launch this is.
func Given(rank, size int) Place {
	place := Place{Rank: rank, Size: size, LocalSize: size}
	for _, c := range conventions {
		if c.rank == podIndexVariable || !c.started() && !c.named() {
			continue
		}
		if outer, err := c.read(); err == nil && outer.Size == size {
			place.LocalSize = outer.LocalSize
		}
		c.identify(&place)
		break
	}
	if os.Getenv(RankVariable) != "" {
		place.Identity += os.Getenv(JobVariable) // halyard run's, which counts beside a name in the options
	}
	return place
}

func (c convention) started() bool {
	return os.Getenv(c.rank) != "" && os.Getenv(c.size) != "" && (c.proof == "" || os.Getenv(c.proof) != "") && !c.echoesSlurm()
}

// echoesSlurm is true of the variables that srun's pmi2 plug-in sets. Only Slurm's own tell the machines.
func (c convention) echoesSlurm() bool {
	return c.rank == "PMI_RANK" && os.Getenv(c.localSize) == "" &&
		os.Getenv(c.rank) == os.Getenv("SLURM_PROCID") && os.Getenv(c.size) == os.Getenv("SLURM_STEP_NUM_TASKS")
}

func (c convention) named() bool {
	return len(c.identity) > 0 && len(assignments(c.identity)) == len(c.identity)
}

func (c convention) read() (place Place, err error) {
	if place.Size, err = number(c.size, 1); err != nil {
		return Place{}, err
	}
	if place.Rank, err = number(c.rank, 0); err != nil {
		return Place{}, err
	}
	if place.Rank >= place.Size {
		return Place{}, errs.New(errs.ErrInvalidArgument, "%s=%d is not below %s=%d", c.rank, place.Rank, c.size, place.Size)
	}
	if place.LocalSize, err = c.readLocalSize(place.Size); err != nil {
		return Place{}, err
	}
	c.identify(&place)
	return place, nil
}

func (c convention) readLocalSize(size int) (int, error) {
	if c.rank == podIndexVariable {
		return 1, nil
	}
	if c.rank == "SLURM_PROCID" {
		// The list reads "4" for one node and like "2(x3),1" for several; the first entry tells them apart.
		first, _, _ := strings.Cut(strings.ReplaceAll(os.Getenv("SLURM_STEP_TASKS_PER_NODE"), "(", ","), ",")
		if tasks, err := strconv.Atoi(first); err == nil {
			return tasks, nil
		}
	}
	if c.localSize == "" || os.Getenv(c.localSize) == "" {
		return size, nil
	}
	return number(c.localSize, 1)
}

func (c convention) identify(place *Place) {
	switch {
	case c.named():
		place.Launch = strings.Join(assignments(c.identity), " ")
		place.Identity = strings.Join(append(assignments(c.identity), assignments(c.detail)...), " ")
	case c.byAncestor:
		place.Identity = ancestorWithout(assignments(append([]string{c.rank, c.size}, c.detail...)))
	}
	if c.leader != nil {
		place.Host, place.Port = c.leader()
	}
}

// assignments returns NAME=value for each of the variables that is set.
func assignments(names []string) (set []string) {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			set = append(set, name+"="+value)
		}
	}
	return set
}

func number(variable string, least int) (int, error) {
	text := os.Getenv(variable)
	value, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || value < least {
		return 0, errs.New(errs.ErrInvalidArgument, "%s=%q is not a whole number of at least %d", variable, text, least)
	}
	return value, nil
}
