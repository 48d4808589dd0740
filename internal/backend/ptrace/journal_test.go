//go:build linux && amd64

package ptrace

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestChildInheritsWhatAForkPassesOn(t *testing.T) {
	const parent, sibling, child = 10, 11, 20
	var j journal
	j.enter(change{kind: breakCode, place: place{addr: 0x1000}, before: []byte{1}, after: []byte(trap)})
	j.enter(change{kind: droppedRseq, place: place{parent, 0x2000, 32}})
	j.enter(change{kind: droppedRseq, place: place{sibling, 0x3000, 32}})
	j.enter(change{kind: scratchMap, place: place{addr: 0x4000, size: 4096}})
	j.enter(change{kind: debugging, place: place{tid: parent}})

	passed := j.inherited(parent, child)
	var got []place
	for kind := range changeKinds {
		for _, c := range passed.list(kind) {
			got = append(got, c.place)
		}
	}
	if want := []place{{addr: 0x1000}, {child, 0x2000, 32}}; !slices.Equal(got, want) {
		t.Errorf("the child has %v, want %v", got, want)
	}
	passed.code(0x1000).before[0] = 2
	if j.code(0x1000).before[0] != 1 {
		t.Error("the child's entry shares its bytes with the parent's")
	}
}

func TestFilterIsRun(t *testing.T) {
	const load, jumpIf, ret = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: load},
		{Code: jumpIf | unix.BPF_JGE, K: 100, Jt: 3},
		{Code: jumpIf | unix.BPF_JEQ, K: 7, Jf: 1},
		{Code: ret, K: unix.SECCOMP_RET_ALLOW},
		{Code: ret, K: unix.SECCOMP_RET_ERRNO | 1},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: ret, K: unix.SECCOMP_RET_ALLOW},
	}
	for number, want := range map[uint32]bool{7: true, 8: false, 100: false} {
		if got := allows(filter, binary.NativeEndian.AppendUint32(nil, number)); got != want {
			t.Errorf("call %d is allowed: %v", number, got)
		}
	}
}
