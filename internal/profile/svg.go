package profile

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
)

// The measures of the picture, in pixels.
const (
	svgWidth   = 1200
	svgRow     = 18
	svgLetter  = 7.3 // the advance of a monospaced font of 12 pixels
	svgPadding = 3
)

// A box is a call in the picture.
type box struct {
	call        flameCall
	depth       int
	left, width float64
}

// WriteSVG writes a flame graph as a picture, with no script. Each box has a tooltip.
func (p *Profile) WriteSVG(w io.Writer) error {
	calls := p.flameCalls()
	boxes := layOut(calls)
	headings := append([]string{p.Title()}, p.flameNotes()...)
	rows := len(headings) + boxes[len(boxes)-1].depth + 1

	out := new(bytes.Buffer)
	fmt.Fprintf(out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="monospace" font-size="12">`+"\n", svgWidth, rows*svgRow)
	fmt.Fprintln(out, `<rect width="100%" height="100%" fill="white"/>`)
	for i, text := range headings {
		fmt.Fprintf(out, `<text x="%d" y="%d">%s</text>`+"\n", svgPadding, (i+1)*svgRow-5, xmlText(text))
	}
	for _, b := range boxes {
		top := (len(headings) + b.depth) * svgRow
		fmt.Fprintf(out, `<g><title>%.1f%%  %s (self %.1f%%)</title>`, 100*b.width/svgWidth, xmlText(b.call.name), 100*float64(b.call.self)/float64(max(calls[0].weight, 1)))
		fmt.Fprintf(out, `<rect x="%.2f" y="%d" width="%.2f" height="%d" fill="%s" stroke="white" stroke-width="0.5"/>`, b.left, top, b.width, svgRow, flameColour(b.call.name))
		fmt.Fprintf(out, `<text x="%.2f" y="%d">%s</text></g>`+"\n", b.left+svgPadding, top+svgRow-5, xmlText(b.label()))
	}
	fmt.Fprintln(out, "</svg>")
	_, err := out.WriteTo(w)
	return err
}

// layOut places the calls that are wide enough to see, row by row, with the heaviest callee first.
func layOut(calls []flameCall) []box {
	callees := make([][]int, len(calls))
	for i, c := range calls[1:] {
		callees[c.parent] = append(callees[c.parent], i+1)
	}
	scale := svgWidth / float64(max(calls[0].weight, 1))
	boxes, indices := []box{{call: calls[0], width: svgWidth}}, []int{0}
	for i := 0; i < len(boxes); i++ {
		below := callees[indices[i]]
		slices.SortStableFunc(below, func(a, b int) int { return cmp.Compare(calls[b].weight, calls[a].weight) })
		left := boxes[i].left
		for _, callee := range below {
			width := float64(calls[callee].weight) * scale
			if width < 0.1 {
				break
			}
			boxes = append(boxes, box{calls[callee], boxes[i].depth + 1, left, width})
			indices = append(indices, callee)
			left += width
		}
	}
	return boxes
}

// label returns as much of the name as fits.
func (b box) label() string {
	room := int((b.width - 2*svgPadding) / svgLetter)
	var name []rune
	for _, form := range shortenings(b.call.name) {
		name = []rune(form)
		if len(name) <= room {
			return form
		}
	}
	if room < 3 {
		return ""
	}
	return string(name[:room-1]) + "…"
}

// flameColour gives a function a warm colour of its own, and grey to what is no function.
func flameColour(name string) string {
	if strings.HasPrefix(name, "[") {
		return "#c4c8cc"
	}
	hash := crc32.ChecksumIEEE([]byte(name))
	return fmt.Sprintf("#f8%02x%02x", 130+hash%90, 90+hash>>8%40)
}

func xmlText(text string) string {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(text)) // a Builder does not fail
	return b.String()
}
