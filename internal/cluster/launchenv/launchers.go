package launchenv

import (
	"context"
	"slices"
	"strings"
)

// launchers lists every launcher that Halyard knows. A new one is a variable below, an entry
// here, a case in launchenv_test.go and a line in docs/jobs.md. Where several launchers' variables
// agree, the earlier entry supplies what both give.
var launchers = []*launcher{halyard, torchrun, openMPI, slurm, pmi, hydraPort, pals, pmix, pod}

// launcher describes the variables that one launcher sets. Only rankVariable must be set.
type launcher struct {
	rankVariable, sizeVariable string
	// localSizes may each give the number of ranks on the machine.
	localSizes []string
	// required, if set, is a variable that must be present too: the rank also appears where this launcher did not start us.
	required string
	// identity must all be present to name the launch; detail adds to them. Failing
	// those, the process that started the ranks names it.
	identity, detail []string
	// perMachine says that the identity differs between the machines of one launch.
	perMachine bool
	// daemons are the names of the processes that start this launcher's ranks.
	daemons []string
	// leader, if set, tells a rank where rank 0 is.
	leader func(rank int) Leader
	// readLocalSize, if set, replaces localSizes where no variable holds the plain number.
	readLocalSize func() int
	// querySize, if set, asks the server whose address is in required for the job's size.
	querySize func(ctx context.Context, rank int) (int, error)
}

var (
	halyard  = &launcher{rankVariable: RankVariable, sizeVariable: SizeVariable, localSizes: []string{LocalSizeVariable}, detail: []string{RunVariable}}
	torchrun = &launcher{
		rankVariable: "RANK", sizeVariable: "WORLD_SIZE", localSizes: []string{"LOCAL_WORLD_SIZE"}, leader: torchrunLeader,
		// The run id defaults to "none", but two agents cannot hold one port.
		identity: []string{"MASTER_ADDR", "MASTER_PORT"}, detail: []string{"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"},
	}
	openMPI = &launcher{
		rankVariable: "OMPI_COMM_WORLD_RANK", sizeVariable: "OMPI_COMM_WORLD_SIZE", localSizes: []string{"OMPI_COMM_WORLD_LOCAL_SIZE"},
		identity: pmix.identity, detail: pmix.detail,
	}
	// A batch script has SLURM_PROCID too, but only srun makes a step.
	slurm = &launcher{
		rankVariable: "SLURM_PROCID", sizeVariable: "SLURM_STEP_NUM_TASKS", required: "SLURM_STEP_NUM_TASKS",
		identity: []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, daemons: []string{"slurmstepd"}, leader: slurmLeader, readLocalSize: slurmLocalSize,
	}
	// Hydra, PALS and srun's plug-ins all set these.
	pmi = &launcher{
		rankVariable: "PMI_RANK", sizeVariable: "PMI_SIZE", localSizes: []string{"MPI_LOCALNRANKS", "PMI_LOCAL_SIZE"},
		detail: []string{"PMI_FD"}, daemons: []string{"hydra_pmi_proxy"},
	}
	hydraPort = &launcher{
		rankVariable: "PMI_ID", localSizes: []string{"MPI_LOCALNRANKS"}, required: pmiPortVariable,
		identity: []string{pmiPortVariable}, perMachine: true, daemons: pmi.daemons, querySize: askHydra,
	}
	pals = &launcher{rankVariable: "PALS_RANKID", localSizes: []string{"PALS_LOCAL_SIZE"}, identity: []string{"PALS_APID"}}
	pmix = &launcher{rankVariable: "PMIX_RANK", identity: []string{"PMIX_NAMESPACE"}, detail: []string{"PMIX_SERVER_URI2"}}
	pod  = &launcher{rankVariable: PodIndexVariable, sizeVariable: SizeVariable, required: SizeVariable, readLocalSize: func() int { return 1 }}
)

func torchrunLeader(int) Leader {
	if host := Getenv("MASTER_ADDR"); host != "" {
		return Leader{Host: host, Variable: "MASTER_ADDR"}
	}
	return Leader{}
}

func (c *launcher) named() bool {
	return len(c.identity) > 0 && len(assignments(c.identity)) == len(c.identity)
}

// variables returns those that place a rank.
func (c *launcher) variables() []string {
	return slices.Concat([]string{c.rankVariable, c.sizeVariable}, c.localSizes, c.identity)
}

// marks returns the assignments by which to tell where this launcher stands among the
// ancestors. Scripts set the master's address and port at any level, so those tell nothing.
func (c *launcher) marks() []string {
	return assignments(slices.DeleteFunc(slices.Concat(c.variables(), c.detail), func(name string) bool { return strings.HasPrefix(name, "MASTER_") }))
}
