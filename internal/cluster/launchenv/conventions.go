package launchenv

import (
	"slices"
	"strings"
)

// convention is one launcher's variables.
type convention struct {
	rankVariable, sizeVariable string
	// localSizes may each give the number of ranks on the machine.
	localSizes []string
	// proof, if set, must be present too: the rank also appears where this launcher did not start us.
	proof string
	// identity must all be present to name the launch; detail adds to them. Failing
	// those, the process that started the ranks names it.
	identity, detail []string
	// perMachine says that the identity differs between the machines of one launch.
	perMachine bool
	// daemons are the names of the processes that start this launcher's ranks.
	daemons []string
	// leader, if set, tells a rank where rank 0 is.
	leader func(rank int) Leader
}

var (
	halyard  = &convention{rankVariable: RankVariable, sizeVariable: SizeVariable, localSizes: []string{LocalSizeVariable}, detail: []string{RunVariable}}
	torchrun = &convention{
		rankVariable: "RANK", sizeVariable: "WORLD_SIZE", localSizes: []string{"LOCAL_WORLD_SIZE"}, leader: torchrunLeader,
		// The run id defaults to "none", but two agents cannot hold one port.
		identity: []string{"MASTER_ADDR", "MASTER_PORT"}, detail: []string{"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"},
	}
	openMPI = &convention{
		rankVariable: "OMPI_COMM_WORLD_RANK", sizeVariable: "OMPI_COMM_WORLD_SIZE", localSizes: []string{"OMPI_COMM_WORLD_LOCAL_SIZE"},
		identity: pmix.identity, detail: pmix.detail,
	}
	// A batch script has SLURM_PROCID too, but only srun makes a step.
	slurm = &convention{
		rankVariable: "SLURM_PROCID", sizeVariable: "SLURM_STEP_NUM_TASKS", proof: "SLURM_STEP_NUM_TASKS",
		identity: []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, daemons: []string{"slurmstepd"}, leader: slurmLeader,
	}
	// Hydra, PALS and srun's plug-ins all set these.
	pmi = &convention{
		rankVariable: "PMI_RANK", sizeVariable: "PMI_SIZE", localSizes: []string{"MPI_LOCALNRANKS", "PMI_LOCAL_SIZE"},
		detail: []string{"PMI_FD"}, daemons: []string{"hydra_pmi_proxy"},
	}
	hydraPort = &convention{
		rankVariable: "PMI_ID", localSizes: []string{"MPI_LOCALNRANKS"}, proof: pmiPortVariable,
		identity: []string{pmiPortVariable}, perMachine: true, daemons: pmi.daemons,
	}
	pals = &convention{rankVariable: "PALS_RANKID", localSizes: []string{"PALS_LOCAL_SIZE"}, identity: []string{"PALS_APID"}}
	pmix = &convention{rankVariable: "PMIX_RANK", identity: []string{"PMIX_NAMESPACE"}, detail: []string{"PMIX_SERVER_URI2"}}
	pod  = &convention{rankVariable: PodIndexVariable, sizeVariable: SizeVariable, proof: SizeVariable}
)

// Where several agree, the first that tells a thing is taken for it.
var conventions = []*convention{halyard, torchrun, openMPI, slurm, pmi, hydraPort, pals, pmix, pod}

func torchrunLeader(int) Leader {
	if host := Getenv("MASTER_ADDR"); host != "" {
		return Leader{Host: host, Variable: "MASTER_ADDR"}
	}
	return Leader{}
}

func (c *convention) named() bool {
	return len(c.identity) > 0 && len(assignments(c.identity)) == len(c.identity)
}

// variables returns those that place a rank.
func (c *convention) variables() []string {
	return slices.Concat([]string{c.rankVariable, c.sizeVariable}, c.localSizes, c.identity)
}

// marks returns the assignments by which to tell where this launcher stands among the
// ancestors. Scripts set the master's address and port at any level, so those tell nothing.
func (c *convention) marks() []string {
	return assignments(slices.DeleteFunc(slices.Concat(c.variables(), c.detail), func(name string) bool { return strings.HasPrefix(name, "MASTER_") }))
}
