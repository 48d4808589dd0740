package replay

import "github.com/cqct/cqct/internal/replay/log"

// Log lets a test change what has been recorded.
func (r *Recording) Log() *log.Log { return r.log }
