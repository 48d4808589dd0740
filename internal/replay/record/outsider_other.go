//go:build !linux

package record

// Only a process of Linux is recorded.

type notifier struct{}

const anyWatch = -1

func (*notifier) add(string, uint64) int { return 0 }

func (*notifier) remove(int) {}

func (*notifier) drain() (opened bool, written []int) { return false, nil }

func (*notifier) close() error { return nil }

func inodeOf(string) uint64 { return 0 }
