//go:build linux && amd64

package bpf

import (
	"errors"
	"io"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const supported = true

// sample runs a program on every CPU, once a period.
func sample(period time.Duration, p *ebpf.Program) (events []io.Closer, err error) {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: uint64(period)}
	attr.Size = uint32(unsafe.Sizeof(attr))
	for cpu := range ebpf.MustPossibleCPU() {
		fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if errors.Is(err, unix.ENODEV) { // it is offline
			continue
		} else if err != nil {
			return events, err
		}
		events = append(events, os.NewFile(uintptr(fd), "cpu-clock"))
		if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, p.FD()); err != nil {
			return events, err
		}
	}
	return events, nil
}
