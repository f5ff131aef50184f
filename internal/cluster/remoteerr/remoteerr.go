// Package remoteerr carries an error to another rank with its text, classes and
// vendor code.
package remoteerr

import (
	"errors"
	"fmt"
	"strings"

	"github.com/halyard/halyard/errs"
)

// MaxText is the longest message that travels; a longer one is cut.
const MaxText = 2048

// classes gives each class its bit. The order is part of the wire format.
var classes = [...]error{
	errs.ErrNotSupported, errs.ErrInvalidArgument, errs.ErrOutOfMemory, errs.ErrClosed, errs.ErrBusy,
	errs.ErrAborted, errs.ErrStaleKey, errs.ErrDeviceLost, errs.ErrPeerLost,
}

// Error is an error as it travels.
type Error struct {
	Text    string `json:"text"`
	Classes uint32 `json:"classes,omitempty"`
	Code    int    `json:"code,omitempty"`
	Name    string `json:"name,omitempty"`
}

// Pack returns the travelling form of err, or nil for nil.
func Pack(err error) *Error {
	if err == nil {
		return nil
	}
	packed := &Error{Text: err.Error()}
	if len(packed.Text) > MaxText {
		packed.Text = strings.ToValidUTF8(packed.Text[:MaxText], "")
	}
	for bit, class := range classes {
		if errors.Is(err, class) {
			packed.Classes |= 1 << bit
		}
	}
	if cause, ok := errors.AsType[*errs.Error](err); ok {
		packed.Code, packed.Name = cause.Code, cause.Name
	}
	return packed
}

// Unpack returns an error that reads and matches like the one that was packed.
func (e *Error) Unpack() error {
	err := errors.New(e.Text)
	if e.Classes == 0 {
		return &errs.Error{Code: e.Code, Name: e.Name, Err: err}
	}
	for bit, class := range classes {
		if e.Classes&(1<<bit) != 0 {
			err = &errs.Error{Class: class, Code: e.Code, Name: e.Name, Err: err}
		}
	}
	return err
}

// Blame returns an error that names the reporter, unless the cause already names a rank of the group.
func Blame(reporter, ranks int, cause error) *errs.RankError {
	// One that is wrapped has come from elsewhere, and may count the ranks of another group.
	if other, ok := cause.(*errs.RankError); ok && other.Rank >= 0 && other.Rank < ranks { //nolint:errorlint // see above
		return other
	}
	if cause == nil {
		cause = errors.New("no cause was given")
	}
	return &errs.RankError{Rank: reporter, Err: cause}
}

// Aborted is the error of every rank once one has reported a failure.
func Aborted(blame *errs.RankError) *errs.Error {
	return &errs.Error{Class: errs.ErrAborted, Err: fmt.Errorf("aborted: %w", blame)}
}
