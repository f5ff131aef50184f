package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

const defaultTimeout = 2 * time.Minute

// Options tunes a run.
type Options struct {
	// Pattern is a regular expression that selects cases by name (default all).
	Pattern string
	// Require lists capabilities that may not be missing. Each adds a case, which fails
	// if a device or the collective library lacks it, or if all the selected cases about it were skipped.
	Require []device.Capability
	// Timeout is how long one case may take before it counts as hung (default 2 minutes).
	Timeout time.Duration
	// Args are the arguments with which this program, started again, comes to [Serve].
	Args []string
	// Progress, if set, is told of each case as it ends.
	Progress func(Case)
}

// Run tests the backend. What is wrong with the backend is in the report; an error
// says that the options are bad ([errs.ErrInvalidArgument]) or that ctx ended.
//
// A backend whose devices cannot be listed and opened fails the case device/list,
// whatever the pattern, and no other case runs. The cases ccl/... test the collective
// library that is registered for it, or given by [With], or else package hybrid. They skip
// if it is not installed, and a broken one fails ccl/library. No process outlives the call.
func Run(ctx context.Context, backend driver.Driver, options Options) (Report, error) {
	selected, err := options.selectCases()
	paired, _ := backend.(subject)
	switch {
	case err != nil:
		return Report{}, err
	case backend == nil:
		return Report{}, errs.New(errs.ErrInvalidArgument, "the driver is nil")
	case paired.library != nil && paired.library.Backend() != backend.Name():
		return Report{}, errs.New(errs.ErrInvalidArgument, "library %s serves backend %s, not %s", paired.library.Name(), paired.library.Backend(), backend.Name())
	case os.Getenv(requestVariable) != "":
		return Report{}, errs.New(errs.ErrInvalidArgument, "this process was started to run a case, but did not call conformance.Serve first")
	}
	options.Timeout = cmp.Or(options.Timeout, defaultTimeout)
	s := session{options: options, library: subjectOf(backend).libraryName(), report: Report{Schema: 1, SuiteVersion: suiteVersion, Backend: backend.Name(), Devices: []Device{}}}
	s.run(ctx, selected)
	return s.report, context.Cause(ctx)
}

// Validate returns the error that [Run] would for these options.
func (o Options) Validate() error {
	_, err := o.selectCases()
	return err
}

// Cases returns the names of those that the options select, in the order in which they run.
func (o Options) Cases() ([]string, error) {
	selected, err := o.selectCases()
	var names []string
	for _, c := range selected {
		names = append(names, c.name)
	}
	return names, err
}

func (o Options) selectCases() ([]testCase, error) {
	pattern, err := regexp.Compile(o.Pattern)
	if err != nil {
		if bad, ok := errors.AsType[*syntax.Error](err); ok {
			bad.Expr = input.Brief(bad.Expr)
		}
		return nil, errs.New(errs.ErrInvalidArgument, "bad pattern: %w", err)
	}
	if o.Timeout < 0 {
		return nil, errs.New(errs.ErrInvalidArgument, "the timeout %v is negative", o.Timeout)
	}
	for _, c := range o.Require {
		if known := coveredCapabilities(); !slices.Contains(known, c) {
			return nil, errs.New(errs.ErrInvalidArgument, "%s is none of the capabilities %v", input.Quote(string(c)), known)
		}
	}
	selected := slices.DeleteFunc(allCases(), func(c testCase) bool { return !pattern.MatchString(c.name) })
	if len(selected) == 0 {
		return nil, errs.New(errs.ErrInvalidArgument, "no case matches %s", input.Quote(o.Pattern))
	}
	return selected, nil
}

// session is one run, as the parent process sees it. It never calls the driver itself.
type session struct {
	options Options
	library string
	machine machine
	report  Report
	// relocate, if set, moves a process to another backend or machine.
	relocate func(o *caseRequest) (wrapper []string)

	probed []string // the cases that ran first, because others depend on them
	// tried has each capability that a selected case is about, and whether any such ran.
	tried map[device.Capability]bool
}

func (s *session) run(ctx context.Context, selected []testCase) {
	listed := s.probe(ctx, listCase, selected)
	if listed.Status != Pass {
		return
	}
	s.machine = listed.Machine
	s.report.DriverVersion, s.report.Devices = s.machine.DriverVersion, s.machine.Devices

	s.tried = map[device.Capability]bool{}
	s.runEach(ctx, selected, false)
	if slices.ContainsFunc(selected, testCase.isCollective) || slices.ContainsFunc(s.options.Require, isOfLibrary) {
		s.findLibrary(ctx, selected)
		s.runEach(ctx, selected, true)
	}
	for _, capability := range slices.Compact(slices.Sorted(slices.Values(s.options.Require))) {
		ran, wanted := s.tried[capability]
		s.record(ctx, s.requirement(capability, wanted && !ran))
	}
}

func (s *session) runEach(ctx context.Context, selected []testCase, collective bool) {
	for _, c := range selected {
		if c.isCollective() != collective || slices.Contains(s.probed, c.name) || ctx.Err() != nil {
			continue
		}
		result := Case{Name: c.name, Status: Skip, Reason: s.machine.skipReason(c)}
		if result.Reason == "" {
			result = s.launch(ctx, c, s.machine.ranksFor(c)).Case
		}
		for i, capability := range c.needs {
			if ran := result.Status != Skip; ran || i == 0 {
				s.tried[capability] = s.tried[capability] || ran
			}
		}
		s.record(ctx, result)
	}
}

// probe runs a case that others depend on. It is reported if it was selected, or fails.
func (s *session) probe(ctx context.Context, c testCase, selected []testCase) outcome {
	result := s.launch(ctx, c, max(c.ranks, 1))
	s.probed = append(s.probed, c.name)
	if result.Status == Fail || slices.ContainsFunc(selected, func(other testCase) bool { return other.name == c.name }) {
		s.record(ctx, result.Case)
	}
	return result
}

func (s *session) findLibrary(ctx context.Context, selected []testCase) {
	probed := s.probe(ctx, libraryCase, selected)
	s.machine.Library, s.machine.noLibrary = probed.Machine.Library, probed.Reason
	if probed.Status == Fail {
		s.machine.noLibrary = "the case " + libraryCase.name + " failed"
	}
	if probed.Status != Pass {
		return
	}
	if len(s.machine.Devices) == 1 {
		s.machine.RanksShare = s.probe(ctx, sharingCase, selected).Machine.RanksShare
	}
	s.report.Collectives = s.machine.Library
	s.report.Collectives.Ranks = s.machine.ranksFor(testCase{needs: needs{CapCollectives}, ranks: maxRanks})
}

func (s *session) requirement(capability device.Capability, allSkipped bool) Case {
	name := "require/" + string(capability)
	if capability == CapCollectives && s.library == "" {
		return Case{Name: name, Status: Fail, Reason: "this program imports no collective library for backend " + s.report.Backend}
	}
	for index := range s.machine.Devices {
		if why := s.machine.lacks(index, capability); why != "" {
			return Case{Name: name, Status: Fail, Reason: why}
		}
	}
	if allSkipped {
		return Case{Name: name, Status: Fail, Reason: fmt.Sprintf("every case about %s was skipped", capability)}
	}
	return Case{Name: name, Status: Pass}
}

// record leaves out a case that was cut short, which says nothing about the backend.
func (s *session) record(ctx context.Context, c Case) {
	if ctx.Err() != nil {
		return
	}
	s.report.add(c)
	if s.options.Progress != nil {
		s.options.Progress(c)
	}
}
