package job

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// placement is where a group's ranks are. Its zero value is one machine.
type placement struct {
	machines  []int // by rank, numbered in order of their lowest ranks
	nodes     []int // the same, as if the ranks were not Apart; only while a job starts
	count     int
	localRank int
	host      netip.Addr
}

// place numbers the machines, given any name for each rank's.
func (p *placement) place(names []int) {
	numbers := map[int]int{}
	p.machines = make([]int, len(names))
	for rank, name := range names {
		if _, known := numbers[name]; !known {
			numbers[name] = len(numbers)
		}
		p.machines[rank] = numbers[name]
	}
	p.count = len(numbers)
}

// Machines returns the number of machines that the group spans. Ranks are on one
// machine if they could pass descriptors: as one user, in one network namespace.
func (g *Group) Machines() int { return max(g.where.count, 1) }

// Machine returns a rank's machine, numbered from 0 in order of their lowest ranks,
// or -1 if there is no such rank.
func (g *Group) Machine(rank int) int {
	switch {
	case g.checkRank(rank) != nil:
		return -1
	case g.where.machines == nil:
		return 0
	default:
		return g.where.machines[rank]
	}
}

// LocalRank returns how many lower ranks of the whole job are on this machine,
// whether or not [Options.Apart] is set.
func (g *Group) LocalRank() int { return g.where.localRank }

// Host returns the address at which the job's other ranks can reach this one. It is
// loopback in a job on one machine.
func (g *Group) Host() netip.Addr { return g.where.host }

// Silence returns the job's [Options.Silence].
func (g *Group) Silence() time.Duration { return g.silence }

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// settings is what rank 0 decides for a job.
type settings struct {
	Token   string        `json:"token"`
	Name    string        `json:"name"`
	Silence time.Duration `json:"silence"`
	// Host is for the ranks that reached rank 0 over loopback.
	Host netip.Addr `json:"host"`
}

// locate finds out which ranks share a machine, by trying: those that do can reach one abstract socket.
func (g *Group) locate(ctx context.Context) error {
	name, server, err := g.nameMachine(ctx)
	if server != nil {
		defer server.Close()
		var stop func()
		ctx, stop = wait.Watch(ctx, server.Stuck) // ranks that it cannot accept would wait for their name
		defer stop()
	}
	parcels, err := g.exchange(ctx, "Locate", Parcel{Data: name}, err)
	if err != nil {
		return err
	}
	names := make([]int, g.size)
	g.where.localRank = 0
	for rank, parcel := range parcels {
		if len(parcel.Data) != 4 {
			return invalid("the machine of rank %d is malformed", rank)
		}
		names[rank] = int(binary.LittleEndian.Uint32(parcel.Data))
		if rank < g.rank && bytes.Equal(parcel.Data, name) {
			g.where.localRank++
		}
	}
	g.where.nodes = slices.Clone(names)
	for rank := range names {
		if g.apart {
			names[rank] = rank
		}
	}
	g.where.place(names)
	return nil
}

func (g *Group) shareSettings(ctx context.Context) error {
	var c settings
	var mine Parcel
	var err error
	if g.hub != nil {
		mine.Data, err = json.Marshal(settings{Token: rand.Text(), Name: cmp.Or(g.contact.Name, strings.ToLower(rand.Text()[:10])), Silence: g.silence, Host: g.hub.sharedHost()})
	}
	parcels, err := g.exchange(ctx, "Settings", mine, err)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(parcels[0].Data, &c); err != nil || c.Silence < minSilence {
		return invalid("the settings of rank 0 are malformed")
	}
	g.identity, g.silence = c.Token, c.Silence
	g.contact.Name = c.Name
	if own := hostOf(g.conn.LocalAddr()); own.IsLoopback() && c.Host.IsValid() {
		g.where.host = c.Host // this rank is on rank 0's machine
	} else if own.IsValid() {
		g.where.host = own
	}
	return nil
}

// nameMachine names this machine after the first rank to listen on its socket. That rank
// gets the server that gives the name to the others.
func (g *Group) nameMachine(ctx context.Context) (name []byte, server *netconn.Server, err error) {
	socket := abstractSocket(g.identity + " machine")
	name = binary.LittleEndian.AppendUint32(nil, uint32(g.rank))
	server, err = serveLocal(socket, name, g.logger)
	if err == nil {
		return name, server, nil
	}
	if !errors.Is(err, unix.EADDRINUSE) {
		return nil, nil, sys.Error("opening the machine's socket", err)
	}
	err = wait.Poll(ctx, func() (bool, error) {
		name, err = fetchLocal(ctx, socket)
		if errors.Is(err, unix.ECONNREFUSED) {
			return false, nil // the socket is bound, but not listening yet
		}
		return true, err
	})
	return name, nil, sys.Error("asking which machine this is", err)
}
