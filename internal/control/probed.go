package control

import "fmt"

// MarkProbed notes instructions that get the kernel's uprobes, and fails if one has a breakpoint. The kernel would take that for its own.
func (t *Target) MarkProbed(addrs []uint64) error {
	if t.Probed == nil {
		t.Probed = map[uint64]bool{}
	}
	for _, addr := range addrs {
		if t.Probed[addr] = true; t.breaks.sites[addr] != nil {
			return errProbed(addr)
		}
	}
	return nil
}

func errProbed(addr uint64) error {
	return fmt.Errorf("a breakpoint and an eBPF probe cannot share the instruction at %#x; trace with the option engine=ptrace", addr)
}
