package saved

import (
	"errors"
	"fmt"
	"strings"
)

// damage is what is wrong with a part.
type damage string

func (d damage) Error() string { return string(d) }

// Damaged is the error for a file that is not as it was written.
type Damaged struct {
	Path   string
	Offset int64 // of the part
	What   string
}

func (e *Damaged) Error() string {
	return fmt.Sprintf("%s is damaged, in the part at byte %d: %s", e.Path, e.Offset, e.What)
}

// Unsuited is the error for a run that uses what this processor does not have.
type Unsuited struct {
	Path  string
	Lacks []string
}

func (e *Unsuited) Error() string {
	return fmt.Sprintf("%s cannot be replayed here: this processor lacks %s, which the one that ran it had", e.Path, strings.Join(e.Lacks, ", "))
}

// blame names the file in an error that has come of reading the part at an offset.
func (r *Run) blame(offset int64, err error) error {
	if what, ok := errors.AsType[damage](err); ok {
		return &Damaged{Path: r.Path, Offset: offset, What: string(what)}
	}
	if unsuited, ok := errors.AsType[*Unsuited](err); ok {
		unsuited.Path = r.Path
	}
	return err
}
