package log

import (
	"testing"

	"github.com/cqct/cqct/internal/target"
)

type countedImage struct {
	Image
	closed *int
}

func (i countedImage) Close() error {
	*i.closed++
	return nil
}

func TestDropKeepsNumbersAndClosesCheckpoints(t *testing.T) {
	var l Log
	closed := 0
	keep := func() CheckpointID { return l.Keep(&Checkpoint{Image: countedImage{closed: &closed}}) }
	l.Append(&Event{Kind: Return, Bridge: keep(), Writes: []target.Bytes{{Data: make([]byte, 5000)}}})
	l.Append(&Event{Kind: Pause, At: Point{Kind: AtState, State: keep()}})
	l.Append(&Event{Kind: Resume, Task: 7, Bridge: keep()})
	if err := l.Drop(2); err != nil {
		t.Fatal(err)
	}
	if l.First() != 2 || l.End() != 3 || l.At(2).Task != 7 || l.At(3) != nil {
		t.Errorf("it has events %d to %d", l.First(), l.End())
	}
	if closed != 2 || l.Kept() != 1 || l.Size() != l.At(2).size() {
		t.Errorf("%d checkpoints were closed, %d are kept, and the size is %d", closed, l.Kept(), l.Size())
	}
}

func TestReadingsAreThoseOfTheNextFullBuffer(t *testing.T) {
	l := Log{Readings: []byte("latest")}
	for _, readings := range [][]byte{nil, []byte("first"), nil} {
		l.Append(&Event{Readings: readings})
	}
	for pos, want := range []string{"first", "first", "latest", "latest"} {
		if got := string(l.ReadingsFrom(pos)); got != want {
			t.Errorf("from event %d they are %q, not %q", pos, got, want)
		}
	}
}

func TestBorrowedImageIsNotClosed(t *testing.T) {
	closed := 0
	c := &Checkpoint{Image: countedImage{closed: &closed}, Borrowed: true}
	if err := c.Close(); err != nil || closed != 0 || c.Image != nil {
		t.Errorf("got %v, with %d closed", err, closed)
	}
}
