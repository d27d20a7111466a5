package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws each ratio to the fastest peer as a bar, with a line for its range over the rounds.
func (all results) chart() string {
	const width, left, line, plot = 760, 250, 15, 460.0
	rows := slices.DeleteFunc(slices.Clone(all), func(r *row) bool { return r.rival() == "" })
	largest := 2.0
	for _, r := range rows {
		largest = max(largest, slices.Max(r.over(r.Speeds[r.rival()])))
	}
	x := func(ratio float64) float64 { return left + plot*ratio/largest }

	var b strings.Builder
	y, measure := 2*line, ""
	for _, r := range rows {
		if r.Measure != measure {
			y, measure = y+3*line/2, r.Measure
			fmt.Fprintf(&b, `<text x="8" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(measure))
		}
		y += line
		ratios, colour := r.over(r.Speeds[r.rival()]), "#2b6cb0"
		if r.ISA == "avx2" {
			colour = "#7fb2e5"
		}
		fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-6, y, html.EscapeString(r.Model+", "+r.ISA))
		fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%.0f" height="11" fill="%s"/>`, left, y-10, x(median(ratios))-left, colour)
		fmt.Fprintf(&b, `<path d="M%.0f %dH%.0f" stroke="#222"/>`, x(slices.Min(ratios)), y-4, x(slices.Max(ratios)))
		fmt.Fprintf(&b, `<text x="%.0f" y="%d">%.2f×</text>`+"\n", x(slices.Max(ratios))+5, y, median(ratios))
	}
	height := y + line
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="11">
<rect width="100%%" height="100%%" fill="white"/>
<text x="8" y="20" font-size="14" font-weight="bold">idem's speed as a multiple of the fastest peer's (median and range)</text>
%s<path d="M%.0f %dV%d" stroke="#c53030"/><text x="%.0f" y="%d" fill="#c53030" text-anchor="middle">peer</text>
</svg>
`, width, height, b.String(), x(1), 3*line, height-5, x(1), 3*line-4)
}
