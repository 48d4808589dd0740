package target

import "testing"

type countedMemory struct {
	*Bytes
	reads, bytes int
}

func (m *countedMemory) Read(addr uint64, p []byte) error {
	m.reads++
	m.bytes += len(p)
	return m.Bytes.Read(addr, p)
}

// TestCacheReadsAsBefore has neighbours that were wanted at one stop read together at the next, and only for as long as they are wanted.
func TestCacheReadsAsBefore(t *testing.T) {
	m := &countedMemory{Bytes: &Bytes{Data: make([]byte, 16*PageSize)}}
	c := NewCache(m)
	for stop, want := range []struct{ pages, reads, read int }{{8, 8, 8}, {8, 1, 8}, {2, 1, 8}, {2, 1, 2}} {
		c.Drop()
		m.reads, m.bytes = 0, 0
		for page := range want.pages {
			m.Data[page*PageSize] = byte(stop + page)
		}
		for page := range want.pages {
			var got [1]byte
			if err := c.Read(uint64(page*PageSize), got[:]); err != nil || got[0] != byte(stop+page) {
				t.Fatalf("stop %d, page %d: got %d, %v", stop, page, got[0], err)
			}
		}
		if m.reads != want.reads || m.bytes != want.read*PageSize {
			t.Errorf("stop %d: %d reads of %d bytes, want %d of %d pages", stop, m.reads, m.bytes, want.reads, want.read)
		}
	}
}
