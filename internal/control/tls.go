package control

import (
	"debug/elf"
	"errors"
	"fmt"

	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/target"
)

// threadBlock returns the address of a thread's block of a module's thread-local variables.
func (t *Target) threadBlock(thread target.Thread, m *debuginfo.Module) (uint64, error) {
	regs, err := thread.Regs()
	if err != nil {
		return 0, err
	}
	pointer, known := regs.Get(t.Program.Arch.ThreadPointer)
	segment := m.File.Segment(elf.PT_TLS)
	switch {
	case !known || pointer == 0 || segment == nil:
		return 0, errors.New("the thread has no thread-local storage yet")
	case m != t.Program.Modules()[0]:
		return 0, fmt.Errorf("it is a thread-local of %s, and only the executable's can be found", m.Name())
	}
	// On x86 the executable's block ends at the thread pointer.
	return pointer - segment.Memsz - -(segment.Vaddr+segment.Memsz)%max(segment.Align, 1), nil
}
