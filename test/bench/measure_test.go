//go:build bench

// Package bench measures rxed against loopback TCP, the machine's ceilings and
// kernel Soft-RoCE. It prints tables, and fails only if a program does.
package bench

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

var (
	rounds    = flag.Int("rounds", 5, "how often each measurement alternates with those that it is compared with")
	chartFile = flag.String("chart", "",
		"write the chart of bandwidth and latency against message size to this SVG `file`")
	before = flag.String("before", "", "also compare the message rate with that of an earlier rxed `binary`")
)

func TestMain(m *testing.M) {
	status := m.Run()
	for _, t := range []*table{byModel, byCrowd, singly} {
		t.print()
	}
	os.Exit(status)
}

// figure is the samples of one quantity.
type figure struct {
	name, unit string
	samples    []float64
}

func (f *figure) add(sample float64) { f.samples = append(f.samples, sample) }

func (f *figure) median() float64 { return slices.Sorted(slices.Values(f.samples))[len(f.samples)/2] }

func (f *figure) String() string {
	digits := 2
	if m := f.median(); m >= 100 || m == 0 {
		digits = 0
	} else if m >= 10 {
		digits = 1
	}
	return strings.TrimSpace(fmt.Sprintf("%.*f %s", digits, f.median(), f.unit))
}

func (f *figure) named() string { return fmt.Sprintf("%s, %v", f.name, f) }

func (f *figure) over(baseline *figure) string {
	return fmt.Sprintf("%.2f", f.median()/baseline.median())
}

// figures holds a benchmark's quantities by name.
type figures map[string]*figure

func (all figures) of(unit string, name ...string) *figure {
	key := strings.Join(name, ", ")
	if all[key+unit] == nil {
		all[key+unit] = &figure{name: key, unit: unit}
	}
	return all[key+unit]
}

func numbers(b *testing.B, line string) (values []float64) {
	b.Helper()
	for field := range strings.FieldsSeq(line) {
		value, err := strconv.ParseFloat(field, 64)
		if err != nil {
			b.Fatalf("%q is not a line of numbers", line)
		}
		values = append(values, value)
	}
	return values
}

// result is a line of a perftest program's table.
type result []float64

func (r result) size() float64        { return r[0] }
func (r result) gigabytes() float64   { return r[3] * (1 << 20) / 1e9 }
func (r result) messageRate() float64 { return r[4] }
func (r result) median() float64      { return r[4] }
func (r result) mean() float64        { return r[5] }

// resultLine stops before the deviation, which may be "-nan".
var resultLine = regexp.MustCompile(`(?m)^ \d+ +\d+(?:[ \t]+[\d.]+){3,4}`)

func results(b *testing.B, output string) (all []result) {
	b.Helper()
	for _, line := range resultLine.FindAllString(output, -1) {
		all = append(all, numbers(b, line))
	}
	if all == nil {
		b.Fatalf("no result in:\n%s", output)
	}
	return all
}

// words splits a perftest command line, and turns off the check of the processor's frequency.
func words(command string) []string { return append(strings.Fields(command), "-F") }

func perftest(b *testing.B, pair harness.Pair) result {
	b.Helper()
	_, client := pair.Succeed()
	return results(b, client.Stdout)[0]
}

func local(b *testing.B, h *harness.Host, s setting, command string) result {
	b.Helper()
	return perftest(b, h.Pair(words(command)...).With(s.flags()...))
}

// tcpBandwidth returns gigabytes a second.
func tcpBandwidth(b *testing.B, server, client *harness.Host, address string) float64 {
	port := harness.FreePort(b)
	listener := server.Command("iperf3", "-s", "-1", "-B", address, "-p", port.String()).Start()
	listener.AwaitTCP(port)
	output := client.Command("iperf3", "-c", address, "-p", port.String(), "-t", "1", "-l", "64K", "-J").Check().Stdout
	listener.Wait()
	var parsed struct {
		End struct {
			Received struct {
				Rate float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	if err := json.Unmarshal([]byte(output), &parsed); err != nil {
		b.Fatal(err)
	}
	return parsed.End.Received.Rate / 8e9
}

// tcpLatency returns one-way times in microseconds.
func tcpLatency(b *testing.B, h *harness.Host) (median, mean float64) {
	port := harness.FreePort(b)
	listener := h.Command("sockperf", "sr", "--tcp", "-i", "127.0.0.1", "-p", port.String()).Start()
	defer listener.Kill()
	listener.AwaitTCP(port)
	output := h.Command("sockperf", "pp", "--tcp", "-i", "127.0.0.1", "-p", port.String(), "-m", "14", "-t", "1").
		Check().Stdout
	return find(b, output, `percentile 50.000 = +([\d.]+)`), find(b, output, `avg-latency=([\d.]+)`)
}

func find(b *testing.B, output, pattern string) float64 {
	b.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(output)
	if match == nil {
		b.Fatalf("no %s in:\n%s", pattern, output)
	}
	return numbers(b, match[1])[0]
}
