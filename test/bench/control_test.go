//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// crowd is a program that times its steps among a number of objects, which is its last argument.
type crowd struct {
	name  string
	argv  []string
	usual int
	ways  []way
}

// BenchmarkControl reports the step whose cost grows most when there are ten times as many objects.
// The sizes stay below the limit on pinned mappings, beyond which commands get cheaper.
// Everything runs on one core, since a command's time otherwise depends most on where the daemon wakes.
func BenchmarkControl(b *testing.B) {
	h, d, _ := serve(b)
	confine(h, d)
	objects, burst := h.CompileC("programs/crowd.c"), h.CompileC("programs/burst.c")
	suppressions := h.WriteFile("suppressions", []byte("memlock\n")) // the limit is the machine's
	everyWay := []way{byDefault, pinned, strict}
	for _, c := range []crowd{
		{"QPs", []string{objects, "qps"}, 800, everyWay},
		{"MRs", []string{objects, "mrs"}, 800, everyWay},
		{"CQs", []string{objects, "cqs"}, 800, everyWay},
		{"contexts", []string{objects, "contexts"}, 20, everyWay},
		{"unread events", []string{objects, "events"}, 400, everyWay},
		{"connections at once", []string{burst}, 700, []way{byDefault}},
	} {
		heading := fmt.Sprintf("%d and %d %s", c.usual, 10*c.usual, c.name)
		byCrowd.addWays([]string{heading}, c.ways, func(s setting) string {
			command := h.Run("taskset", "-c", "0").Args(c.argv...).With(s.flags()...).With("--suppress", suppressions)
			measure := func(count int) []step {
				defer d.AwaitNoClients()
				return steps(b, command.Args(fmt.Sprint(count)))
			}
			return steepest(measure(c.usual), measure(10*c.usual))
		})
	}
}

// confine keeps the daemon on the first core.
func confine(h *harness.Host, d *harness.Daemon) {
	h.Command("taskset", "-a", "-c", "-p", "0", fmt.Sprint(d.Pid())).Check()
}

// step is a line of a crowd's output.
type step struct {
	name string
	// calls is its time in empty system calls, which does not swing with the machine's speed.
	microseconds, calls float64
}

func steps(b *testing.B, command harness.Command) (all []step) {
	for line := range strings.Lines(command.Result().MustSucceed().Stdout) {
		name, took, _ := strings.Cut(line, " ")
		times := numbers(b, took)
		all = append(all, step{name, times[0], times[1]})
	}
	return all
}

func steepest(few, many []step) string {
	growth := func(i int) float64 { return many[i].calls / few[i].calls }
	worst := 0
	for i := range few {
		if growth(i) > growth(worst) {
			worst = i
		}
	}
	return fmt.Sprintf("× %.2f (%s, %.0f µs)", growth(worst), many[worst].name, many[worst].microseconds)
}
