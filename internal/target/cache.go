package target

import (
	"errors"
	"maps"
	"slices"

	"github.com/cqct/cqct/internal/ctype"
)

// PageSize is the unit in which a Cache holds memory.
const PageSize = 4096

// A Page is cached memory. The slack lets a reader load a whole word at any
// offset and mask it; it holds nothing of this page.
type Page [PageSize + 8]byte

// A Slot is an entry of a Cache's front table.
type Slot struct {
	Addr uint64 // of the page's last byte, so that no page has the zero Slot's
	Page *Page
}

// A Cache keeps the pages of a stopped target. A system call per field costs
// a hundred times more than a walk through a cold Cache.
type Cache struct {
	// Slots is a direct-mapped table, indexed by page number, that the
	// interpreter's inner loop probes by itself. Its length is a power of two.
	Slots []Slot

	// Observe, if set, is told of every Read. Slots stays empty meanwhile.
	Observe func(addr uint64, n int)
	// ObserveObject, if set, is told by those who read a member which object they take it to be in.
	ObserveObject func(t *ctype.Type, addr uint64)

	// Lend, if set, may return a page that the target holds for good, which saves a copy.
	Lend func(addr uint64) *Page

	// Version changes whenever the memory may have.
	Version uint64

	mem   Memory
	pages map[uint64]*Page
	slabs [][]byte
	slab  int // the one being filled
	used  int // bytes of it
	lent  int // pages borrowed since Slots last grew

	// The first pages that were asked for since the last Drop, and before it. A check reads much the same at each stop.
	wanted, wantedBefore []uint64
}

const (
	slabPages  = 256
	aheadPages = 16 // one read of 64 KB costs as much as five of 4 KB
	aheadAfter = 48 // pages cached before reading ahead pays

	// maxPages bounds the cache at 1 GB; a larger walk starts it afresh.
	maxPages = 1 << 30 / PageSize
)

// NewCache returns an empty cache of m.
func NewCache(m Memory) *Cache {
	return &Cache{mem: m, Slots: make([]Slot, 64), pages: map[uint64]*Page{}}
}

// Drop forgets everything. Call it whenever the target may have changed.
func (c *Cache) Drop() {
	if c.Version++; len(c.pages) == 0 {
		return
	}
	for n := range c.pages {
		c.slot(n).Addr = 0
	}
	if len(c.pages) > aheadAfter {
		c.pages = map[uint64]*Page{} // clearing a map costs what it once held
	} else {
		clear(c.pages)
	}
	c.slab, c.used = 0, 0
	c.wanted, c.wantedBefore = c.wantedBefore[:0], c.wanted
}

// Borrow has the cache read another memory in place of its own, until giveBack is called.
func (c *Cache) Borrow(m Memory) (giveBack func()) {
	own, lend := c.mem, c.Lend
	c.Drop()
	c.mem, c.Lend = m, nil
	return func() {
		c.Drop()
		c.mem, c.Lend = own, lend
	}
}

// Pages returns how many pages are held.
func (c *Cache) Pages() int { return len(c.pages) }

// Kept is the pages that a Cache once had.
type Kept struct {
	pages map[uint64]*Page
	slabs [][]byte
}

// Keep is Drop, but moves the pages to k in place of those that it had.
func (c *Cache) Keep(k *Kept) {
	pages := maps.Clone(c.pages)
	c.Drop()
	k.pages, k.slabs, c.slabs = pages, c.slabs, k.slabs
}

func (k *Kept) Read(addr uint64, p []byte) error {
	for done := 0; done < len(p); {
		at := addr + uint64(done)
		page := k.pages[at/PageSize]
		if page == nil {
			return &Fault{Op: "read", Addr: addr, Size: len(p), Reason: "it was not read at the time"}
		}
		done += copy(p[done:], page[at%PageSize:PageSize])
	}
	return nil
}

func (c *Cache) slot(n uint64) *Slot { return &c.Slots[n&uint64(len(c.Slots)-1)] }

func (c *Cache) Read(addr uint64, p []byte) error {
	if c.Observe != nil {
		c.Observe(addr, len(p))
	}
	if len(p) >= aheadPages*PageSize {
		return c.mem.Read(addr, p)
	}
	for done := 0; done < len(p); {
		at := addr + uint64(done)
		page, err := c.page(at / PageSize)
		if err != nil {
			if _, ok := errors.AsType[*Fault](err); ok {
				return c.mem.Read(addr, p) // part of a page may be there; if not, this names the right bytes
			}
			return err
		}
		done += copy(p[done:], page[at%PageSize:PageSize])
	}
	return nil
}

// Write stores through to the target.
func (c *Cache) Write(addr uint64, p []byte) error {
	c.Version++
	if err := Write(c.mem, addr, p); err != nil {
		c.Drop() // some of it may have been written
		return err
	}
	for done := 0; done < len(p); {
		at := addr + uint64(done)
		if page := c.pages[at/PageSize]; page != nil {
			copy(page[at%PageSize:PageSize], p[done:])
		}
		done += int(PageSize - at%PageSize)
	}
	return nil
}

func (c *Cache) page(n uint64) (*Page, error) {
	last := n*PageSize + PageSize - 1
	if s := c.slot(n); s.Addr == last {
		return s.Page, nil
	}
	if len(c.wanted) < aheadAfter && !slices.Contains(c.wanted, n) {
		c.wanted = append(c.wanted, n)
	}
	page := c.pages[n]
	if page == nil && c.Lend != nil {
		if page = c.Lend(n * PageSize); page != nil {
			if c.lent++; c.lent > len(c.Slots)/2 && len(c.Slots) < maxPages {
				c.Slots, c.lent = make([]Slot, 8*len(c.Slots)), 0
			}
		}
	}
	if page == nil {
		if len(c.pages) >= maxPages {
			c.Drop()
		}
		first, count := c.asBefore(n)
		if len(c.pages) >= aheadAfter {
			first, count = c.gap(n)
		}
		err := c.fetch(first, count)
		if err != nil && count > 1 {
			err = c.fetch(n, 1)
		}
		if err != nil {
			return nil, err
		}
		page = c.pages[n]
	}
	c.publish(n, page)
	return page, nil
}

func (c *Cache) publish(n uint64, page *Page) {
	if c.Observe == nil {
		*c.slot(n) = Slot{n*PageSize + PageSize - 1, page}
	}
}

// asBefore returns the run of uncached pages around n that were asked for before the last Drop.
func (c *Cache) asBefore(n uint64) (first, count uint64) {
	again := func(n uint64) bool { return slices.Contains(c.wantedBefore, n) && c.pages[n] == nil }
	if !again(n) {
		return n, 1
	}
	first, end := n, n+1
	for again(first - 1) {
		first--
	}
	for again(end) {
		end++
	}
	return first, end - first
}

// gap returns the run of uncached pages around n, within one read-ahead block.
func (c *Cache) gap(n uint64) (first, count uint64) {
	first, end := n, n+1
	for first%aheadPages != 0 && c.pages[first-1] == nil {
		first--
	}
	for end%aheadPages != 0 && c.pages[end] == nil {
		end++
	}
	return first, end - first
}

func (c *Cache) fetch(first, count uint64) error {
	size := int(count) * PageSize
	if c.used+size > slabPages*PageSize {
		c.slab, c.used = c.slab+1, 0
	}
	if c.slab == len(c.slabs) {
		c.slabs = append(c.slabs, make([]byte, slabPages*PageSize+8))
	}
	buf := c.slabs[c.slab][c.used:]
	if err := c.mem.Read(first*PageSize, buf[:size]); err != nil {
		return err
	}
	c.used += size
	if len(c.pages) > len(c.Slots)/2 {
		c.Slots = make([]Slot, 4*len(c.Slots))
		for n, page := range c.pages {
			c.publish(n, page)
		}
	}
	for i := range count {
		page := (*Page)(buf[i*PageSize:])
		c.pages[first+i] = page
		if len(c.wanted) == aheadAfter { // until then, each is to be seen being asked for
			c.publish(first+i, page)
		}
	}
	return nil
}
