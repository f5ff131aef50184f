package p2p

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
)

// AcceptErr returns an error of class [errs.ErrOutOfMemory] while a peer is waiting to
// connect and this process has no descriptor or memory to accept it, and otherwise nil.
// The engine keeps trying; the peer gives up after its [Options.ConnectTimeout].
// The call makes no system call and takes no lock.
func (e *Engine) AcceptErr() error {
	for _, t := range e.transports {
		if err := t.AcceptErr(); isShortage(err) {
			return errs.New(errs.ErrOutOfMemory, "this process cannot accept a connection: %w", err)
		}
	}
	return nil
}

var shortages = []error{errs.ErrOutOfMemory, unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS}

// isShortage reports whether this process has run out of descriptors or memory. A peer's
// refusal for that reason is of class ErrPeerLost too.
func isShortage(err error) bool {
	return !errors.Is(err, errs.ErrPeerLost) && slices.ContainsFunc(shortages, func(s error) bool { return errors.Is(err, s) })
}

// classifyShortage adds the class that errors of package net lack.
func classifyShortage(err error) error {
	if isShortage(err) {
		return errs.New(errs.ErrOutOfMemory, "%w", err)
	}
	return err
}
