package launchenv

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pmiPortVariable = "PMI_PORT"
	// The limits on a query to the PMI server, which runs on this machine.
	pmiTimeout   = 5 * time.Second
	pmiMaxAnswer = 4 << 10
	maxAddress   = 200
)

// askHydra has the PMI server tell the job's size, which in port mode no variable does.
func askHydra(ctx context.Context, rank int) (size int, err error) {
	address := Getenv(pmiPortVariable)
	_, portText, _ := net.SplitHostPort(address)
	port, err := strconv.Atoi(portText)
	if err != nil || len(address) > maxAddress {
		return 0, errors.New("it is not HOST:PORT")
	}
	// Hydra keeps one connection for each rank: ours would replace MPI's, and end the job.
	if connectedTo(port) {
		return 0, errors.New("MPI is using it")
	}
	ctx, cancel := context.WithTimeout(ctx, pmiTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	answers := bufio.NewScanner(io.LimitReader(conn, pmiMaxAnswer))
	ask := func(command, wanted string) (rest string, found bool) {
		_, _ = fmt.Fprintln(conn, command) // the answer is then missing
		for !found && answers.Scan() {
			rest, found = strings.CutPrefix(answers.Text(), wanted)
		}
		return rest, found
	}
	text, found := ask(fmt.Sprint("cmd=initack pmiid=", rank), "cmd=set size=")
	size, err = strconv.Atoi(strings.TrimSpace(text))
	if !found || err != nil || size < 1 {
		return 0, errors.Join(errors.New("it does not answer with one"), ctx.Err())
	}
	ask("cmd=finalize", "cmd=finalize_ack") // Hydra takes a hang-up without it for the rank's death
	return size, nil
}

// connectedTo reports whether this process has a TCP connection to the port.
func connectedTo(port int) bool {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		peer, _ := unix.Getpeername(fd) // nil for other files
		v4, _ := peer.(*unix.SockaddrInet4)
		v6, _ := peer.(*unix.SockaddrInet6)
		if v4 != nil && v4.Port == port || v6 != nil && v6.Port == port {
			return true
		}
	}
	return false
}
