package bulk

import "golang.org/x/sys/unix"

func adviseHuge(block []byte) { _ = unix.Madvise(block, unix.MADV_HUGEPAGE) } // small pages serve too
