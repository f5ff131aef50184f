package mpi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

const isolatedVariable = "HALYARD_MPI_ISOLATED"

// Isolate returns the command that runs this program again, with those arguments, in
// a new network namespace. In that run it brings loopback up and returns nil.
//
// The launchers listen on every address whatever they are told, and Open MPI's refuses
// to use loopback as long as it sees another interface.
func Isolate(ctx context.Context, args ...string) (*exec.Cmd, error) {
	if os.Getenv(isolatedVariable) != "" {
		return nil, raiseLoopback()
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := Command(ctx, append([]string{self}, args...))
	cmd.Env = append(os.Environ(), isolatedVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if user, group := os.Geteuid(), os.Getegid(); user != 0 {
		attr := cmd.SysProcAttr
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: user, HostID: user, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: group, HostID: group, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
	return cmd, nil
}

func raiseLoopback() error {
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		request.SetUint16(unix.IFF_UP)
		err = errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request), unix.Close(socket))
	}
	if err != nil {
		return fmt.Errorf("cannot bring loopback up: %w", err)
	}
	return nil
}
