//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rxed-project/rxed/test/internal/harness"
)

var devices = []string{"rxe0", "mlx4_0", "erdma_0", "mlx5_0"}

// way is a flag of "rxed run" that changes what the work costs.
type way string

const (
	byDefault way = ""
	pinned    way = "--pin"
	strict    way = "--strict"
)

var bothWays = []way{byDefault, pinned}

func (w way) String() string {
	if w == byDefault {
		return "default"
	}
	return "`" + string(w) + "`"
}

// setting is a device, used in one way.
type setting struct {
	device string
	way    way
}

var plainRxe = setting{"rxe0", byDefault}

func (s setting) flags() []string {
	return append(strings.Fields(string(s.way)), "--only", s.device)
}

// gid is the index of the device's GID for RoCE v2 over IPv4.
func (s setting) gid() string {
	i := slices.IndexFunc(harness.Models, func(d harness.Device) bool { return d.Name == s.device })
	return harness.Models[i].GID()
}

func settings(devices []string, ways ...way) (all []setting) {
	for _, w := range ways {
		for _, device := range devices {
			all = append(all, setting{device, w})
		}
	}
	return all
}

// table is rows of Markdown, in the form that docs/performance.md has them.
type table struct {
	columns []string
	rows    [][]string
}

var (
	byModel = &table{columns: append([]string{"Work", "Compared with", "Way"}, devices...)}
	byCrowd = &table{columns: append([]string{"Among", "Way"}, devices...)}
	singly  = &table{columns: []string{"Work", "Measured", "Compared with", "Ratio"}}
)

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

// addWays adds a row for each way that was measured, with a cell for each device. Only the first has the headings.
func (t *table) addWays(headings []string, ways []way, cell func(setting) string) {
	for _, w := range ways {
		row := append(slices.Clone(headings), w.String())
		for _, s := range settings(devices, w) {
			row = append(row, cell(s))
		}
		if strings.Join(row[len(headings)+1:], "") != "" {
			t.add(row...)
		}
		headings = make([]string, len(headings))
	}
}

func (t *table) print() {
	if len(t.rows) == 0 {
		return
	}
	fmt.Printf("\n| %s |\n%s|\n", strings.Join(t.columns, " | "), strings.Repeat("|---", len(t.columns)))
	for _, row := range t.rows {
		fmt.Printf("| %s |\n", strings.Join(row, " | "))
	}
}

func reportRatio(subject, baseline *figure) {
	singly.add(subject.name, subject.String(), baseline.named(), subject.over(baseline))
}

func report(subject *figure) { singly.add(subject.name, subject.String(), "", "") }

// comparison is one kind of work in several settings.
type comparison struct {
	work, unit string
	measured   map[setting]*figure
}

func compare(work, unit string) *comparison { return &comparison{work, unit, map[setting]*figure{}} }

func (c *comparison) add(s setting, sample float64) {
	if c.measured[s] == nil {
		c.measured[s] = &figure{unit: c.unit}
	}
	c.measured[s].add(sample)
}

// report gives each figure with its ratio to the baseline.
func (c *comparison) report(baseline *figure) {
	c.reportEach(baseline.named(), func(string) *figure { return baseline })
}

// reportEach is report for a baseline that differs between the devices.
func (c *comparison) reportEach(name string, baseline func(device string) *figure) {
	byModel.addWays([]string{c.work, name}, bothWays, func(s setting) string {
		f := c.measured[s]
		if f == nil || baseline(s.device).samples == nil {
			return ""
		}
		return fmt.Sprintf("%v, × %s", f, f.over(baseline(s.device)))
	})
}
