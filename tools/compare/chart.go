package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The axis has octaves of speed-up on either side of 1.
const (
	octaves, octaveWidth = 4, 50
	labelWidth, margin   = 400, 40
	lineHeight           = 18
)

// chart draws each speed-up as a bar from 1, with a line over its rounds.
func chart(ratios []ratio) string {
	x := func(speedUp float64) float64 {
		return labelWidth + octaveWidth*(octaves+min(max(math.Log2(speedUp), -octaves), octaves))
	}
	bottom := 2*margin + lineHeight*len(ratios)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-size="14">Halyard's speed over the best peer's, on CPUs: the median, and the least to most of the rounds</text>
`, x(math.Inf(1))+2*margin, bottom+margin/2)
	for octave := -octaves; octave <= octaves; octave++ {
		at, label := x(math.Exp2(float64(octave))), fmt.Sprint(1<<max(octave, -octave))
		if octave < 0 {
			label = "1/" + label
		}
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%s</text>`+"\n", at, 2*margin-lineHeight, bottom, margin+lineHeight/2, label)
	}
	for i, r := range ratios {
		y, s := 2*margin+lineHeight*i, r.SpeedUp
		color := "#4c8fd1"
		if s.Median < 1 {
			color = "#e08a3c"
		}
		label := html.EscapeString(fmt.Sprintf("%s, %s / %s", r.Row, r.Setting, r.Peer))
		fmt.Fprintf(&svg, `<text x="10" y="%d" dy="4">%s</text><path d="M%.0f %[1]dH%.1[4]f" stroke="%s" stroke-width="12"/>`, y, label, x(1), x(s.Median), color)
		fmt.Fprintf(&svg, `<path d="M%.1f %dH%.1f" stroke="#222"/><text x="%.0f" y="%[2]d" dy="4">%.2[5]f</text>`+"\n", x(s.Least), y, x(s.Most), x(math.Inf(1))+margin/2, s.Median)
	}
	return svg.String() + "</svg>\n"
}
