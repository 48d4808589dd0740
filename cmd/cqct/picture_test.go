package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

const linkedShapes = `#include <stdlib.h>
struct node { struct node *up, *left, *right; int key; } *list, *ring, *tree;
struct node *make(struct node *up, struct node *right) {
	struct node *n = calloc(1, sizeof *n);
	n->up = up, n->right = right;
	return n;
}
struct node *grow(struct node *up, int depth) {
	struct node *n = make(up, 0);
	n->left = depth ? grow(n, depth - 1) : n;
	n->right = depth ? grow(n, depth - 1) : 0;
	if (depth == 1) n->up = n;
	return n;
}
void ready(void) {}
int main(void) {
	for (int i = 0; i < 120; i++) list = make(0, list);
	struct node *last = ring = make(0, 0);
	for (int i = 0; i < 32; i++) ring = ring->left = make(0, ring);
	last->right = ring, ring->left = last;
	tree = grow(0, 4);
	ready();
}
`

// TestPictureLayout has Graphviz lay out some shapes. None may be very wide, and no arrow may pass through a box.
func TestPictureLayout(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "ptrace", "gcc", "dot")
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "shapes.c"), []byte(linkedShapes), 0o644); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, dir, "gcc", "-g", "shapes.c", "-o", "shapes")
	script := "target.at(\"ready\"); target.cont(); graph(target`list, \"list.dot\"); graph(target`ring, \"ring.dot\"); graph(target`tree, \"tree.dot\")"
	testbed.Run(t, dir, testbed.Cqct(t), "-e", script, "--", "./shapes")
	for name, boxes := range map[string]int{"list": 100, "ring": 33, "tree": 31} {
		l := parseLayout(testbed.Run(t, dir, "dot", "-Tplain", name+".dot"))
		const mostInches = 30
		if len(l.boxes) != boxes || len(l.curves) < boxes || l.width > mostInches {
			t.Errorf("%s has %d boxes and %d curves in %.0f inches", name, len(l.boxes), len(l.curves), l.width)
		}
		for _, c := range l.curves {
			for _, b := range l.boxes {
				if c.enters(b) {
					t.Errorf("in %s, the curve %v passes through the box %v", name, c, b)
				}
			}
		}
	}
}

type (
	layout struct {
		width  float64
		boxes  []layoutBox
		curves []bezier
	}
	layoutBox [4]float64 // the centre, the width and the height
	bezier    [8]float64 // four points
)

func parseLayout(plain string) (l layout) {
	for line := range strings.Lines(strings.ReplaceAll(plain, "\\\n", "")) {
		fields := strings.Fields(line)
		numbers := make([]float64, len(fields))
		for i, field := range fields {
			numbers[i], _ = strconv.ParseFloat(field, 64) // the others are names
		}
		switch {
		case strings.HasPrefix(line, "graph "):
			l.width = numbers[2]
		case strings.HasPrefix(line, "node n"):
			l.boxes = append(l.boxes, layoutBox(numbers[2:]))
		case strings.HasPrefix(line, "edge ") && !strings.Contains(line, "invis"):
			for point := 0; point+3 < int(numbers[3]); point += 3 {
				l.curves = append(l.curves, bezier(numbers[4+2*point:]))
			}
		}
	}
	return l
}

func (c bezier) enters(b layoutBox) bool {
	const border = 0.04
	for t := 0.0; t <= 1; t += 0.02 {
		inside := func(axis int) bool {
			u := 1 - t
			at := u*u*u*c[axis] + 3*u*u*t*c[2+axis] + 3*u*t*t*c[4+axis] + t*t*t*c[6+axis]
			return max(at-b[axis], b[axis]-at) < b[2+axis]/2-border
		}
		if inside(0) && inside(1) {
			return true
		}
	}
	return false
}
