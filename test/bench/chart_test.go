//go:build bench

package bench

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

const (
	plotWidth, plotHeight = 330.0, 220.0
	// Sizes run from 2^1 to 2^23 bytes.
	firstExponent, lastExponent = 1, 23
)

// Lines differ in their dashes too, for readers who cannot tell the colours apart.
var strokes = []string{
	`stroke="#0072b2"`, `stroke="#d55e00" stroke-dasharray="7 3"`, `stroke="#009e73" stroke-dasharray="2 3"`,
}

// pen draws the line of a setting: each device has its stroke, and each way its width.
func pen(s setting) string {
	width := 1.2
	if s.way == pinned {
		width = 3
	}
	return fmt.Sprintf(`stroke-width="%v" %s`, width, strokes[slices.Index(devices, s.device)])
}

// panel is one plot against message size.
type panel struct {
	title, command string
	pick           func(result) float64
	logarithmic    bool
}

func BenchmarkChart(b *testing.B) {
	h, _, _ := serve(b)
	drawn := settings(devices, bothWays...)
	var svg strings.Builder
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 335" ` +
		`font-family="sans-serif" font-size="12">` + "\n")
	svg.WriteString(`<rect width="820" height="335" fill="#fff"/>` + "\n")
	for i, p := range []panel{
		{"ib_write_bw, GB/s", "ib_write_bw -a -n 500 -N", result.gigabytes, false},
		{"ib_send_lat, median one-way time, µs", "ib_send_lat -a -n 100", result.median, true},
	} {
		var series [][]result
		for _, s := range drawn {
			_, client := h.Pair(words(p.command)...).With(s.flags()...).Succeed()
			series = append(series, results(b, client.Stdout))
		}
		fmt.Fprintf(&svg, `<g transform="translate(%d 35)">`+"\n", 55+410*i)
		p.draw(&svg, drawn, series)
		svg.WriteString("</g>\n")
	}
	for i, s := range drawn {
		x, y := 210+150*(i%len(devices)), 300+18*(i/len(devices))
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
