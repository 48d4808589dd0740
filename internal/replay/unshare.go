package replay

import (
	"time"

	"github.com/cqct/cqct/internal/target"
)

// watchCopying watches the target's process, which shares its memory with a checkpoint, for as long as it spends its time on copying pages.
func (r *Recording) watchCopying(c *Checkpoint) {
	const (
		leastPages = 4096
		every      = 4 * time.Millisecond
		busy       = 100  // faults in that time
		atOnce     = 8192 // pages, while the process may be waiting for us
		patience   = 8
	)
	r.copying.Cancel()
	image, can := c.Image.(target.Unsharer)
	writer, counts := r.t.Process.(target.Unsharer)
	if !can || !counts || c.Borrowed || r.history.pages < leastPages {
		return
	}
	faults, idle := writer.Faults(), 0
	var look func() error
	look = func() error {
		now := writer.Faults()
		if c.Image == nil || writer != r.t.Process.(target.Unsharer) {
			return nil
		}
		wait := every
		if idle++; now-faults >= busy {
			copied, err := image.Unshare(writer, atOnce)
			if err != nil {
				return nil //nolint:nilerr // before Linux 5.14 it cannot be done, and the process copies its pages itself
			}
			if idle, now = 0, writer.Faults(); copied > 0 {
				wait = 0
			} else {
				wait = every + time.Duration(r.history.pages)*100*time.Nanosecond // looking costs too
			}
			if copied >= atOnce {
				now -= busy
			}
		}
		if faults = now; idle < patience {
			r.copying = r.t.After(wait, look)
		}
		return nil
	}
	r.copying = r.t.After(every, look)
}
