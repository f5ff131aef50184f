package testutil

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// FreeAddress returns a loopback address that nothing listens on. A socket that only binds
// it keeps the kernel from giving the port to another test, and lets this one listen.
func FreeAddress(tb testing.TB) string {
	tb.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, unix.Close(fd)) })
	require.NoError(tb, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	require.NoError(tb, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(fd)
	require.NoError(tb, err)
	return fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
}

// Machine is a network namespace, on a switch with the others of its test and nothing else.
type Machine struct {
	Host string
	// Enter is the wrapper command that runs a program there.
	Enter []string

	tb     testing.TB
	fabric []string
	port   string
}

// Machines makes that many for the length of the test. It needs ip, nsenter and
// unshare, and root or unprivileged user namespaces.
func Machines(tb testing.TB, count int) []*Machine {
	tb.Helper()
	first := []string{"unshare", "--net"}
	if os.Geteuid() != 0 {
		first = append(first, "--map-root-user")
	}
	fabric := enter(holdNamespace(tb, first))
	configure(tb, fabric, "link add switch type bridge", "link set switch up")
	machines := make([]*Machine, count)
	for i := range machines {
		holder := holdNamespace(tb, slices.Concat(fabric, []string{"unshare", "--net"}))
		m := &Machine{Host: fmt.Sprint("198.18.0.", i+1), Enter: enter(holder), tb: tb, fabric: fabric, port: fmt.Sprint("port", i)}
		configure(tb, fabric, fmt.Sprintf("link add %s type veth peer name eth0 netns %d", m.port, holder), "link set "+m.port+" master switch up")
		configure(tb, m.Enter, "link set lo up", "address add "+m.Host+"/24 dev eth0", "link set eth0 up")
		machines[i] = m
	}
	return machines
}

// StartCluster starts the program as a job on new machines, with each rank on the machine
// whose index placement gives. Rank 0 starts last, so that the others have to wait for it.
func StartCluster(tb testing.TB, program string, placement []int, env ...string) ([]*Machine, []*Process) {
	tb.Helper()
	machines, name := Machines(tb, slices.Max(placement)+1), rand.Text()
	env = append([]string{"HALYARD_ADDRESS=" + machines[placement[0]].Host, "HALYARD_SECRET=" + rand.Text()}, env...)
	ranks := make([]*Process, len(placement))
	for rank, machine := range slices.Backward(placement) {
		ranks[rank] = Start(tb, program, append(Place(name, rank, len(ranks)), env...), machines[machine].Enter...)
	}
	return machines, ranks
}

// Cut takes the machine off the switch. Its own interface stays up, so nothing tells it.
func (m *Machine) Cut() { configure(m.tb, m.fabric, "link set "+m.port+" nomaster") }

func holdNamespace(tb testing.TB, wrapper []string) (pid int) {
	tb.Helper()
	holder := exec.Command(wrapper[0], append(wrapper[1:], "sh", "-c", "echo && read line")...)
	holder.Stderr = tb.Output()
	input, err := holder.StdinPipe()
	require.NoError(tb, err)
	output, err := holder.StdoutPipe()
	require.NoError(tb, err)
	require.NoError(tb, holder.Start())
	tb.Cleanup(func() { _, _ = input.Close(), holder.Wait() }) // it ends with its input
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(tb, err, "making a network namespace")
	return holder.Process.Pid
}

func enter(pid int) []string {
	words := []string{"nsenter", "--target", strconv.Itoa(pid), "--net"}
	if os.Geteuid() != 0 {
		words = append(words, "--user", "--preserve-credentials")
	}
	return words
}

func configure(tb testing.TB, wrapper []string, commands ...string) {
	tb.Helper()
	ip := exec.Command(wrapper[0], slices.Concat(wrapper[1:], []string{"ip", "-batch", "-"})...)
	ip.Stdin, ip.Env = strings.NewReader(strings.Join(commands, "\n")), append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	output, err := ip.CombinedOutput()
	require.NoError(tb, err, "%s", output)
}
