package devinfo

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

type junitSuite struct {
	XMLName    xml.Name        `xml:"testsuite"`
	Name       string          `xml:"name,attr"`
	Tests      int             `xml:"tests,attr"`
	Failures   int             `xml:"failures,attr"`
	Errors     int             `xml:"errors,attr"`
	Skipped    int             `xml:"skipped,attr"`
	Properties []junitProperty `xml:"properties>property"`
	Cases      []junitCase     `xml:"testcase"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitCase struct {
	Name    string       `xml:"name,attr"`
	Class   string       `xml:"classname,attr"`
	Seconds float64      `xml:"time,attr"`
	Failure *junitReason `xml:"failure"`
	Skipped *junitReason `xml:"skipped"`
	Note    string       `xml:"system-out,omitempty"`
}

type junitReason struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// writeJUnit spells out control characters, which XML cannot hold even escaped.
func writeJUnit(w io.Writer, report conformance.Report) error {
	suite := junitSuite{
		Name:  "conformance." + cmdline.Printable(report.Backend),
		Tests: len(report.Cases), Failures: report.Failed, Skipped: report.Skipped,
		Properties: []junitProperty{{"suite_version", report.SuiteVersion}, {"driver_version", cmdline.Printable(report.DriverVersion)}},
	}
	for index, d := range report.Devices {
		suite.Properties = append(suite.Properties, junitProperty{fmt.Sprint("device_", index), cmdline.Printable(d.Name)})
	}
	if library := report.Collectives; library != nil {
		suite.Properties = append(suite.Properties, junitProperty{"collectives", cmdline.Printable(library.Name + " " + library.Version)})
	}
	for _, c := range report.Cases {
		text := printableLines(strings.Split(c.Reason, "\n"))
		firstLine, _, _ := strings.Cut(text, "\n")
		reason := &junitReason{Message: firstLine, Text: text}
		entry := junitCase{Name: c.Name, Class: suite.Name, Seconds: c.Seconds, Note: cmdline.Printable(c.Note)}
		switch c.Status {
		case conformance.Fail:
			entry.Failure = reason
		case conformance.Skip:
			entry.Skipped = reason
		case conformance.Pass:
		}
		suite.Cases = append(suite.Cases, entry)
	}
	document, err := xml.MarshalIndent(suite, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, document)
	}
	return err
}
