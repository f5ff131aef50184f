package job

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
)

// geography is where a group's ranks are. Its zero value is one machine.
type geography struct {
	machines  []int // by rank, numbered in order of their lowest ranks
	count     int
	localRank int
	host      netip.Addr
}

// place numbers the machines, given any name for each rank's.
func (w *geography) place(names []int) {
	numbers := map[int]int{}
	w.machines = make([]int, len(names))
	for rank, name := range names {
		if _, known := numbers[name]; !known {
			numbers[name] = len(numbers)
		}
		w.machines[rank] = numbers[name]
	}
	w.count = len(numbers)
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

// charter is what rank 0 settles for a job that may span machines.
type charter struct {
	Token   string        `json:"token"`
	Silence time.Duration `json:"silence"`
	// Host is for the ranks that reached rank 0 over loopback.
	Host netip.Addr `json:"host"`
}

// locate finds out which ranks share a machine, by trying: those that do meet at one abstract socket.
func (g *Group) locate(ctx context.Context) error {
	if err := g.shareCharter(ctx); err != nil {
		return err
	}
	name, stop, err := nameMachine(ctx, abstractSocket(g.identity+" machine"), g.rank)
	defer stop()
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
		if names[rank] = int(binary.LittleEndian.Uint32(parcel.Data)); rank < g.rank && bytes.Equal(parcel.Data, name) {
			g.where.localRank++
		}
		if g.apart {
			names[rank] = rank
		}
	}
	g.where.place(names)
	return nil
}

func (g *Group) shareCharter(ctx context.Context) error {
	var c charter
	var mine Parcel
	var err error
	if g.hub != nil {
		mine.Data, err = json.Marshal(charter{Token: newToken(), Silence: g.silence, Host: g.hub.sharedHost()})
	}
	parcels, err := g.exchange(ctx, "Charter", mine, err)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(parcels[0].Data, &c); err != nil || c.Silence < leastSilence {
		return invalid("the terms of rank 0 are malformed")
	}
	g.identity, g.silence = c.Token, c.Silence
	if own := hostOf(g.conn.LocalAddr()); own.IsLoopback() && c.Host.IsValid() {
		g.where.host = c.Host // we are beside rank 0
	} else if own.IsValid() {
		g.where.host = own
	}
	return nil
}

// nameMachine returns the first rank to have come to the socket, which tells the others until stop.
func nameMachine(ctx context.Context, socket string, rank int) (name []byte, stop func(), err error) {
	name = binary.LittleEndian.AppendUint32(nil, uint32(rank))
	if stop, err = announce(socket, name); err == nil {
		return name, stop, nil
	}
	if !errors.Is(err, unix.EADDRINUSE) {
		return nil, func() {}, sys.Error("opening the machine's socket", err)
	}
	err = wait.Poll(ctx, func() (bool, error) {
		if name, err = ask(ctx, socket); errors.Is(err, unix.ECONNREFUSED) {
			return false, nil // it is not listening yet
		}
		return true, err
	})
	return name, func() {}, sys.Error("asking which machine this is", err)
}
