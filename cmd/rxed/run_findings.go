package main

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/ib"
)

// findingsOfUsage returns what there is to say about a run as a whole, once its command has ended.
func (p *policy) findingsOfUsage(usage *ib.Usage, command string, private bool) (found []report.Finding) {
	carried := func(t report.Traffic) bool { return t.PacketsSent+t.PacketsReceived > 0 }
	if (p.requireTraffic || p.strict) && !slices.ContainsFunc(usage.Traffic, carried) {
		f := report.Finding{
			ID: ib.IDNoTraffic.String(), Severity: report.SeverityNote, Command: filepath.Base(command), Count: 1,
		}
		if p.requireTraffic {
			f.Severity = report.SeverityError
		}
		f.Message, f.Remedy = whyNoTraffic(usage, f.Command)
		f.Message = "the run sent no packet: " + f.Message
		found = append(found, f)
	}
	if !private {
		return found
	}
	for _, process := range usage.Attached {
		found = append(found, report.Finding{
			ID: ib.IDStillAttached.String(), Severity: report.SeverityNote, PID: process.PID,
			Command: process.Command, Count: 1,
			Message: fmt.Sprintf("%s is still attached, and loses its devices now that the private run has ended",
				process.Command),
			Remedy: "Wait for it, or end it, before the command exits.",
		})
	}
	return found
}

const sharedMemoryRemedy = "Between the processes of one machine, MPI, UCX and libfabric choose shared memory: " +
	"turn that off, as in UCX_TLS=rc,ud or FI_PROVIDER=verbs. docs/recipes.md has the settings."

func whyNoTraffic(usage *ib.Usage, command string) (cause, remedy string) {
	launcher := slices.Contains([]string{"mpirun", "mpiexec", "mpiexec.hydra", "oshrun", "srun", "torchrun"}, command)
	switch {
	case usage.Openers > 1 || usage.Openers == 1 && launcher:
		return fmt.Sprintf("%d of its processes opened a device, and none used it", usage.Openers), sharedMemoryRemedy
	case usage.Openers == 0 && slices.Contains([]string{"sudo", "doas", "su", "pkexec", "run0"}, command):
		return explainEscape(ib.Escape{Command: command, Cause: ib.EscapeSudo})
	case usage.Openers == 0 && len(usage.Escapes) > 0:
		return explainEscape(usage.Escapes[0])
	case usage.Openers == 1:
		return "a process opened a device, and did not use it",
			"Check that the test got as far as sending, and did not choose another transport."
	case launcher:
		return "no process opened a device", sharedMemoryRemedy
	}
	return "no process opened a device",
		`Check that the program was built with RDMA and told to use it, and try "rxed doctor".`
}

func explainEscape(e ib.Escape) (cause, remedy string) {
	switch e.Cause {
	case ib.EscapeSudo:
		return fmt.Sprintf("%s clears the environment, so what it started saw no device", e.Command),
			fmt.Sprintf(`rxed needs no root: leave %s out, or write "%[1]s rxed run -- COMMAND".`, e.Command)
	case ib.EscapePreload:
		return fmt.Sprintf("%s was started with an LD_PRELOAD that lacks rxed's shim, and so saw no device", e.Command),
			`Add to the variable, as in LD_PRELOAD="$LD_PRELOAD:lib.so", or set it before "rxed run".`
	case ib.EscapeStatic:
		return fmt.Sprintf("%s is static or setuid, so nothing could be preloaded and it saw no device", e.Command),
			"Link it dynamically, and run it without the bit."
	}
	return fmt.Sprintf("%s was started with a cleared environment, and so saw no device", e.Command),
		`Keep LD_PRELOAD and the RXED_ variables, or clear the environment before "rxed run".`
}
