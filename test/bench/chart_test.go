//go:build bench

package bench

import (
	"fmt"
	"math"
	"os"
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

// panel is one plot against message size.
type panel struct {
	title, command string
	pick           func(result) float64
	logarithmic    bool
}

func BenchmarkChart(b *testing.B) {
	h, _, _ := serve(b)
	var svg strings.Builder
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 320" ` +
		`font-family="sans-serif" font-size="12">` + "\n")
	svg.WriteString(`<rect width="820" height="320" fill="#fff"/>` + "\n")
	for i, p := range []panel{
		{"ib_write_bw, GB/s", "ib_write_bw -a -n 2000 -N", result.gigabytes, false},
		{"ib_send_lat, median one-way time, µs", "ib_send_lat -a -n 300", result.median, true},
	} {
		var series [][]result
		for _, device := range devices {
			_, client := h.Pair(words(p.command)...).With("--only", device).Succeed()
			series = append(series, results(b, client.Stdout))
		}
		fmt.Fprintf(&svg, `<g transform="translate(%d 35)">`+"\n", 55+410*i)
		p.draw(&svg, series)
		svg.WriteString("</g>\n")
	}
	for i, device := range devices {
		x := 270 + 110*i
		fmt.Fprintf(&svg, `<path d="M%d 302h28" stroke-width="2" %s/><text x="%d" y="306">%s</text>`+"\n", x,
			strokes[i], x+34, device)
	}
	svg.WriteString("</svg>\n")
	if *chartFile == "" {
		return
	}
	if err := os.WriteFile(*chartFile, []byte(svg.String()), 0o644); err != nil {
		b.Fatal(err)
	}
}

func (p panel) draw(svg *strings.Builder, series [][]result) {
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
		fmt.Fprintf(svg, `<polyline fill="none" stroke-width="2" %s points="%s"/>`+"\n", strokes[i],
			strings.Join(points, " "))
	}
}
