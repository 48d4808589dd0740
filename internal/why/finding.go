package why

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/cqct/cqct/internal/why/past"
)

// A finding is a value's history, the latest link first.
type finding struct {
	links  []*link
	origin *link // nil if the history ends for a reason
	reason string

	weight weight
	doubt  string // why the origin is not sure

	minor  bool // it is of a value that is seldom the wrong one among several
	unset  bool // the fault is that nothing wrote the value
	looped bool // a loop has made it, by many small steps
	parsed bool // a library has made it from input
	narrow bool // it is input that was read a character at a time
}

// A weight says how well a finding explains a failure, if there are several to choose from.
type weight uint8

const (
	nothing weight = iota
	looping
	made
	input
	fault
)

func (f *finding) doubtOn(why string) { f.doubt = cmp.Or(f.doubt, why) }

// A link is a step that has yet to be described.
type link struct {
	kind string
	at   past.Step

	// says is a sentence with a place for the name of what it is about. That is what, if it is set. Otherwise it is what is at
	// addr; or failing that what named has read, or first has written.
	says  string
	what  string
	addr  uint64
	named *access
	first *access

	value  string // or else that of the hop
	hop    *hop
	others []string
	times  int

	literal  *literal  // that the step has made
	used     past.Step // the next to handle that, if it was made in a register
	kept     *access   // the earliest store of it that is worth naming
	counts   bool      // it is a computation that only adds a constant
	address  bool      // it has taken one, and may be given the line of first
	declared bool      // its line is that of the variable's declaration
	line     int       // if it is not 0, it takes the place of the instruction's
}

func hex(v uint64) string { return fmt.Sprintf("%#x", v) }

func decimal(v uint64, size int) string { return strconv.FormatInt(signed(v, size), 10) }

// spell returns a value of which only the size is known.
func spell(v uint64, size int) string {
	const large = 1 << 32
	if n := signed(v, size); size == 8 && (n >= large || n <= -large) {
		return hex(v)
	}
	return decimal(v, size)
}
