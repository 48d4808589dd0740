package bulk

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
)

// step is by how much the heap may grow between two calls of CheckHeap.
const step = small / 2

// The size of the heap when the system last had more to give, and when it last had not.
var proved, strained atomic.Uint64

func heap() (used, free uint64) {
	const class = "/memory/classes/heap/"
	s := [...]metrics.Sample{{Name: class + "objects:bytes"}, {Name: class + "unused:bytes"}, {Name: class + "free:bytes"}, {Name: class + "released:bytes"}}
	metrics.Read(s[:])
	return s[0].Value.Uint64() + s[1].Value.Uint64(), s[2].Value.Uint64() + s[3].Value.Uint64()
}

// CheckHeap says if small objects have all but filled the memory that the system allows.
func CheckHeap() error {
	used, free := heap()
	size := used + free
	if used < 2*small || size <= proved.Load() || size == strained.Load() && free >= step {
		return nil
	}
	if probe(small) == nil {
		proved.Store(size)
		strained.Store(0)
		return nil
	}
	runtime.GC()
	// If the heap grew though it had room, the room is in pieces. With little to spare, there would be time only for collecting.
	before := strained.Swap(size)
	if used, free = heap(); before != 0 && size > before+step || free < step+used/8 {
		return fmt.Errorf("out of memory: the script holds %d MiB, and the system will give no more", used>>20)
	}
	return nil
}
