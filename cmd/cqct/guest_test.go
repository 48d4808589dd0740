package main

import (
	"regexp"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

// TestLiveGuest looks into a running Linux through QEMU's stub, with nothing but its memory to go by.
func TestLiveGuest(t *testing.T) {
	t.Parallel()
	m := testbed.Guest{Script: "echo a word from the guest > /dev/kmsg; echo ready; while :; do sync; sleep 0.1; done", MB: 128}.Boot(t)
	m.Await("ready")
	const script = `@include <linux.cqct>
		t = target;
		t.at("ksys_sync");
		t.cont();
		printf("%s from %s\n", t.unwind()[0].name(), t.unwind()[1].name());
		foreach(@lambda(task){ printf("task %s\n", task->comm); }, tasks(t));
		dmesg(t);`
	out := testbed.Run(t, "", "cqct", "--remote", m.Stub(), "-e", script)
	for _, want := range []string{`ksys_sync from \w*sys_sync`, "task kthreadd", "task sync", "a word from the guest"} {
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("the output lacks %s: %.2000s", want, out)
		}
	}
}
