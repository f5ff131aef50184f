package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
)

const (
	// maxLine is the most of an unfinished line that is held back.
	maxLine = 1 << 20
	// pipeSize is what a pipe holds, so that one read never splits a rank's write.
	pipeSize = 64 << 10
)

var errOutputLost = errors.New("the job succeeded, but some of its output could not be written")

// output is the launcher's standard output and error, and the logs. mu is its only lock, and
// covers both streams, which may be one file.
type output struct {
	tagged         bool
	logDir         string
	stdout, stderr io.Writer
	writers        sync.WaitGroup
	lost           atomic.Bool
	lastNote       chan struct{} // closed once that is written; only the supervisor uses it

	mu   sync.Mutex
	open *stream // whose line is unfinished
}

func newOutput(tagged bool, logDir string) (*output, error) {
	if logDir != "" {
		if err := os.MkdirAll(logDir, 0o777); err != nil {
			return nil, fmt.Errorf("cannot create the folder for logs (--log-dir): %w", err)
		}
	}
	return &output{tagged: tagged, logDir: logDir, stdout: os.Stdout, stderr: os.Stderr}, nil
}

// note prints a line of the launcher's own. It does not wait, as the reader may have stalled.
func (o *output) note(format string, args ...any) {
	line, previous, written := fmt.Sprintf(format, args...), o.lastNote, make(chan struct{})
	o.lastNote = written
	o.writers.Go(func() {
		defer close(written)
		if previous != nil {
			<-previous
		}
		o.print(line)
	})
}

func (o *output) print(line string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.endLine()
	_, _ = fmt.Fprintln(o.stderr, "halyard run:", line) // there is nowhere else to say it
}

// endLine needs mu.
func (o *output) endLine() {
	if o.open != nil {
		_, _ = io.WriteString(o.open.console, "\n") // the stream's own next write reports a failure
		o.open = nil
	}
}

// wait returns when all is written. Every rank has been released.
func (o *output) wait(interrupted bool) error {
	var limit <-chan time.Time
	if interrupted {
		limit = time.After(killDelay)
	}
	written := make(chan struct{})
	go func() { o.writers.Wait(); close(written) }()
	select {
	case <-written:
	case <-limit:
		return errOutputLost
	}
	if o.lost.Load() {
		return errOutputLost
	}
	return nil
}

// stream is one process's standard output or error. One goroutine copies it.
type stream struct {
	output       *output
	tag          string // "" to pass the bytes on as they are
	console      io.Writer
	log          *os.File // may be nil
	reader, pipe *os.File // the process writes to pipe
	partial      []byte
}

// capture returns nil if the process can write to the console by itself.
func (o *output) capture(slot, restart int) (streams []*stream, err error) {
	if !o.tagged && o.logDir == "" {
		return nil, nil
	}
	for i, name := range []string{"stdout", "stderr"} {
		s := &stream{output: o, console: []io.Writer{o.stdout, o.stderr}[i]}
		streams = append(streams, s)
		if o.tagged {
			s.tag = fmt.Sprintf("[%d] ", slot)
		}
		if err := s.open(fmt.Sprintf("rank-%d.restart-%d.%s", slot, restart, name)); err != nil {
			for _, s := range streams {
				sys.CloseFiles(s.log, s.reader, s.pipe)
			}
			return nil, err
		}
	}
	for _, s := range streams {
		o.writers.Go(s.copy)
	}
	return streams, nil
}

func (s *stream) open(logName string) (err error) {
	if dir := s.output.logDir; dir != "" {
		s.log, err = os.OpenFile(filepath.Join(dir, logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		if err != nil {
			return fmt.Errorf("cannot open a log (--log-dir): %w", err)
		}
	}
	s.reader, s.pipe, err = os.Pipe()
	return err
}

// finish ends the copy after what the pipe holds, though a process outside the rank's group may keep it open.
func (s *stream) finish() { _ = s.reader.SetReadDeadline(time.Unix(1, 0)) } // fails only if the copy has ended

func (s *stream) copy() {
	buffer := make([]byte, pipeSize)
	if _, err := io.CopyBuffer(s, struct{ io.Reader }{s.reader}, buffer); err != nil {
		var unread int
		_ = sys.WithFD(s.reader, func(fd int) (err error) { // these cannot fail on an open pipe
			unread, err = unix.IoctlGetInt(fd, unix.TIOCINQ)
			return err
		})
		_ = s.reader.SetReadDeadline(time.Time{})
		_, _ = io.CopyBuffer(s, io.LimitReader(s.reader, int64(unread)), buffer)
	}
	sys.CloseFiles(s.reader)
	s.flush()
	if s.log != nil {
		s.report("a log (--log-dir)", s.log.Close())
	}
}

// Write never fails: a rank goes on, whatever becomes of its output.
func (s *stream) Write(data []byte) (int, error) {
	if s.log != nil {
		if _, err := s.log.Write(data); err != nil {
			s.report("a log (--log-dir)", err)
			sys.CloseFiles(s.log)
			s.log = nil
		}
	}
	if s.tag == "" {
		s.emit(data, false)
		return len(data), nil
	}
	rest := data
	if end := bytes.LastIndexByte(data, '\n') + 1; end > 0 {
		s.emit(append(s.partial, data[:end]...), false)
		s.partial, rest = s.partial[:0], data[end:]
	}
	s.partial = append(s.partial, rest...)
	// A progress bar is shown as it comes. A CR at the very end may be half of a CRLF.
	if shown := bytes.TrimSuffix(s.partial, []byte("\r")); len(shown) >= maxLine || bytes.IndexByte(shown, '\r') >= 0 {
		s.emit(shown, false)
		s.partial = append(s.partial[:0], s.partial[len(shown):]...)
	}
	return len(data), nil
}

func (s *stream) flush() { s.emit(s.partial, true) }

// emit writes text to the console, which only changes under mu. It first ends another stream's unfinished line.
func (s *stream) emit(text []byte, last bool) {
	o := s.output
	o.mu.Lock()
	var err error
	if len(text) > 0 && s.tag != "" {
		if o.open != s {
			o.endLine()
		}
		text = tagLines(s.tag, text, o.open != s)
		o.open = s
		if text[len(text)-1] == '\n' {
			o.open = nil
		}
	}
	if len(text) > 0 {
		_, err = s.console.Write(text)
	}
	if err != nil {
		s.console = io.Discard
	}
	if last && o.open == s {
		o.endLine()
	}
	o.mu.Unlock()
	s.report("a rank's output", err)
}

func (s *stream) report(what string, err error) {
	if err != nil {
		s.output.lost.Store(true)
		s.output.print(fmt.Sprintf("cannot write %s: %v", what, err))
	}
}

// tagLines puts the tag before each line, and after each CR that begins a line again.
func tagLines(tag string, text []byte, atStart bool) []byte {
	tagged := make([]byte, 0, len(text)+len(tag))
	afterCR := false
	for _, b := range text {
		if atStart || afterCR && b != '\n' && b != '\r' {
			tagged = append(tagged, tag...)
		}
		tagged = append(tagged, b)
		atStart, afterCR = b == '\n', b == '\r'
	}
	return tagged
}
