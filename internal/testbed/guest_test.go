package testbed

import "testing"

func TestGuest(t *testing.T) {
	Need(t, "/usr/bin/tac")
	got := Guest{Programs: []string{"/usr/bin/tac"}, Files: []string{"guest_test.go"}, Modules: []string{"qemu_fw_cfg"},
		Script: "head -1 guest_test.go; /bin/tac --version | head -c 3; cut -d' ' -f1 /proc/modules"}.Run(t)
	if want := "package testbed\ntacqemu_fw_cfg\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
