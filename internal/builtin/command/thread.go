package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/backend/gdbremote"
	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/target"
)

// numberOf returns a thread's number. They count from 1 in the order of birth, and none is used twice.
func (s *Session) numberOf(thread target.Thread) int {
	if s.threadNumbers == nil {
		s.threadNumbers = map[int]int{}
	}
	if s.threadNumbers[thread.ID()] == 0 {
		threads, _ := s.t.Threads() // if there are none, there is still this one
		for _, other := range append(slices.Clone(threads), thread) {
			if s.threadNumbers[other.ID()] == 0 {
				s.threadNumbers[other.ID()] = len(s.threadNumbers) + 1
			}
		}
	}
	return s.threadNumbers[thread.ID()]
}

// hearOfThreads has threads numbered as they start, so that one which ends before the next stop has had its number too.
func (s *Session) hearOfThreads() {
	if s.heard || !s.isLocal() {
		return
	}
	s.heard = true
	t := s.t
	_, _ = t.On(control.ThreadStarted, func(e control.Event) error { // without that, they are numbered as they are seen
		if e.Target == s.t && e.Thread != nil {
			s.numberOf(e.Thread)
		}
		return nil
	})
}

// isLocal reports whether the target is a live process of this machine.
func (s *Session) isLocal() bool {
	_, remote := s.t.Process.(*gdbremote.Process)
	_, live := s.t.Process.(target.Runner)
	return live && !remote
}

// targetID names a thread as gdb does: by its pthread_t, which on x86-64 is its thread pointer, and by the kernel's id.
func (s *Session) targetID(thread target.Thread) string {
	if f, err := s.t.Top(thread); err == nil && s.t.Program.Arch == arch.AMD64 {
		if data, err := f.Register(arch.AMD64.ThreadPointer); err == nil && ctype.Uint(data, false) != 0 {
			return fmt.Sprintf("Thread %#x (LWP %d)", ctype.Uint(data, false), thread.ID())
		}
	}
	return fmt.Sprintf("LWP %d", thread.ID())
}

// quotedName returns what a thread calls itself, after a space, or "".
func (s *Session) quotedName(thread target.Thread) string {
	if !s.isLocal() {
		return ""
	}
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/comm", s.t.Process.Pid(), thread.ID()))
	if err != nil {
		return ""
	}
	return " " + show.Quote(strings.TrimSuffix(string(name), "\n"))
}

// threads returns them in the order of their numbers.
func (s *Session) threads() ([]target.Thread, error) {
	if _, err := s.frame(); err != nil {
		return nil, err
	}
	threads, err := s.t.Threads()
	return slices.SortedFunc(slices.Values(threads), func(a, b target.Thread) int { return s.numberOf(a) - s.numberOf(b) }), err
}

func (s *Session) threadNumbered(n int) (target.Thread, error) {
	threads, err := s.threads()
	for _, thread := range threads {
		if s.numberOf(thread) == n {
			return thread, nil
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("there is no thread %d", n))
}

func (s *Session) infoThreads(string) error {
	threads, err := s.threads()
	if err != nil {
		return err
	}
	names, width := make([]string, len(threads)), len("Target Id")
	for i, thread := range threads {
		names[i] = s.targetID(thread) + s.quotedName(thread)
		width = max(width, len(names[i]))
	}
	s.printf("  Id   %-*s Frame\n", width, "Target Id")
	for i, thread := range threads {
		mark := ' '
		if thread == s.selected.Thread {
			mark = '*'
		}
		f, err := s.t.Top(thread)
		if err != nil {
			return err
		}
		s.printf("%c %-4d %-*s %s\n", mark, s.numberOf(thread), width, names[i], s.describe(f, 0))
	}
	return nil
}

func (s *Session) thread(arg string) error {
	f, err := s.frame()
	if err != nil {
		return err
	}
	if arg == "" {
		s.printf("[Current thread is %d (%s)]\n", s.numberOf(f.Thread), s.targetID(f.Thread))
		return nil
	}
	if word, rest, _ := strings.Cut(arg, " "); abbreviates(word, "apply") {
		return s.apply(strings.TrimSpace(rest))
	}
	n, err := s.number(arg, 0)
	if err != nil {
		return err
	}
	thread, err := s.threadNumbered(n)
	if err != nil {
		return err
	}
	s.t.Select(thread)
	s.selected = nil
	s.printf("[Switching to thread %d (%s)]\n", n, s.targetID(thread))
	return s.showSelected()
}

var applyPattern = lazily(`^(all|[\d\s-]*\d)\s+(\S.*)$`)

// apply runs a command in several threads, and goes back to the selected one.
func (s *Session) apply(arg string) error {
	match := applyPattern().FindStringSubmatch(arg)
	if match == nil {
		return errors.New("thread apply needs all or some numbers, and then a command")
	}
	threads, err := s.threads()
	if err != nil {
		return err
	}
	slices.Reverse(threads)
	if match[1] != "all" {
		numbers, err := s.numbers(match[1])
		if err != nil {
			return err
		}
		threads = make([]target.Thread, len(numbers))
		for i, n := range numbers {
			threads[i], err = s.threadNumbered(n)
			if err != nil {
				return err
			}
		}
	}
	defer s.Select(s.selected, s.level)
	for _, thread := range threads {
		s.t.Select(thread)
		s.selected = nil
		s.printf("\nThread %d (%s%s):\n", s.numberOf(thread), s.targetID(thread), s.quotedName(thread))
		if err := s.dispatch("", match[2]); err != nil {
			return err
		}
	}
	return nil
}
