//go:build bench

package bench

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const (
	plotWidth, plotHeight = 330.0, 220.0
	// Sizes run from 2^1 to 2^22 bytes. perftest takes a while to calibrate for each, so most are left out.
	firstExponent, lastExponent, exponentStep = 1, 22, 3
)

// Lines differ in their dashes too, for readers who cannot tell the colours apart.
var strokes = []string{`stroke="#0072b2"`, `stroke="#d55e00" stroke-dasharray="7 3"`}

// charted lets one PCI model stand for them all, whose lines would lie on top of each other.
var charted = []string{"rxe0", "mlx4_0"}

// pen draws the line of a setting: each device has its stroke, and each way its width.
func pen(s setting) string {
	width := 1.2
	if s.way == pinned {
		width = 3
	}
	return fmt.Sprintf(`stroke-width="%v" %s`, width, strokes[slices.Index(charted, s.device)])
}

// panel is one plot against message size.
type panel struct {
	title, command string
	pick           func(result) float64
	logarithmic    bool
	// messages is how many are sent of each size, unless that would take long.
	messages int
}

func (p panel) measure(b *testing.B, h *harness.Host, s setting) (line []result) {
	const mostBytes = 1 << 29
	for exponent := firstExponent; exponent <= lastExponent; exponent += exponentStep {
		command := fmt.Sprintf("%s -s %d -n %d", p.command, 1<<exponent, min(p.messages, mostBytes>>exponent))
		line = append(line, local(b, h, s, command))
	}
	return line
}

func BenchmarkChart(b *testing.B) {
	h, _, _ := serve(b)
	drawn := settings(charted, bothWays...)
	var svg strings.Builder
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 335" ` +
		`font-family="sans-serif" font-size="12">` + "\n")
	svg.WriteString(`<rect width="820" height="335" fill="#fff"/>` + "\n")
	for i, p := range []panel{
		{"ib_write_bw, GB/s", "ib_write_bw -N", result.gigabytes, false, 100_000},
		{"ib_send_lat, median one-way time, µs", "ib_send_lat", result.median, true, 1000},
	} {
		var series [][]result
		for _, s := range drawn {
			series = append(series, p.measure(b, h, s))
		}
		fmt.Fprintf(&svg, `<g transform="translate(%d 35)">`+"\n", 55+410*i)
		p.draw(&svg, drawn, series)
		svg.WriteString("</g>\n")
	}
	for i, s := range drawn {
		x, y := 290+150*(i%len(charted)), 300+18*(i/len(charted))
		fmt.Fprintf(&svg, `<path d="M%d %dh28" %s/><text x="%d" y="%d">%s</text>`+"\n", x, y, pen(s), x+34, y+4,
			strings.TrimSpace(s.device+" "+string(s.way)))
	}
	svg.WriteString("</svg>\n")
	if *chartFile == "" {
		return
	}
	if err := os.WriteFile(*chartFile, []byte(svg.String()), 0o644); err != nil {
		b.Fatal(err)
	}
}

func (p panel) draw(svg *strings.Builder, drawn []setting, series [][]result) {
	scale, label := func(v float64) float64 { return v }, func(tick float64) float64 { return tick }
	if p.logarithmic {
		scale, label = math.Log10, func(tick float64) float64 { return math.Pow(10, tick) }
	}
	top := 1.0
	for _, line := range series {
		for _, r := range line {
			top = max(top, scale(p.pick(r)))
		}
	}
	step := math.Ceil(top / 6)
	top = math.Ceil(top/step) * step
	x := func(exponent float64) float64 {
		return (exponent - firstExponent) / (lastExponent - firstExponent) * plotWidth
	}
	y := func(scaled float64) float64 { return (1 - max(scaled, 0)/top) * plotHeight }

	fmt.Fprintf(svg, `<text y="-14" font-weight="bold">%s</text>`+"\n", p.title)
	for tick := 0.0; tick <= top; tick += step {
		fmt.Fprintf(svg, `<path d="M0 %.1fh%v" stroke="#ddd"/><text x="-6" y="%.1f" text-anchor="end">%.0f</text>`+"\n",
			y(tick), plotWidth, y(tick)+4, label(tick))
	}
	for i, size := range []string{"4 B", "64 B", "1 KiB", "16 KiB", "256 KiB", "4 MiB"} {
		fmt.Fprintf(svg, `<text x="%.1f" y="%v" text-anchor="middle">%s</text>`+"\n", x(float64(2+4*i)),
			plotHeight+18, size)
	}
	for i, line := range series {
		var points []string
		for _, r := range line {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x(math.Log2(r.size())), y(scale(p.pick(r)))))
		}
		fmt.Fprintf(svg, `<polyline fill="none" %s points="%s"/>`+"\n", pen(drawn[i]), strings.Join(points, " "))
	}
}
