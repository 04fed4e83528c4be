package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/rxed-project/rxed/emulator/report"
)

// runReport is the content of the --report file.
type runReport struct {
	Command    []string          `json:"command"`
	ExitStatus int               `json:"exit_status"`
	Findings   []reportedFinding `json:"findings"`
	Traffic    []report.Traffic  `json:"traffic"`
}

// reportedFinding is a finding with what --suppress makes of it.
type reportedFinding struct {
	report.Finding
	Suppressed bool `json:"suppressed,omitempty"`
	// Suppression is a line that would silence it.
	Suppression string `json:"suppression"`
}

func (r runReport) write(file *os.File) error {
	r.Findings, r.Traffic = append([]reportedFinding{}, r.Findings...), append([]report.Traffic{}, r.Traffic...)
	encoder := json.NewEncoder(file)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := errors.Join(encoder.Encode(r), file.Close()); err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	return nil
}
