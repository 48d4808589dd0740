package main

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/cqct/cqct/internal/cli"
	"github.com/cqct/cqct/internal/testbed"
)

// TestDist installs cqct from a clone, by each way that there is, and then deletes the clone.
func TestDist(t *testing.T) {
	testbed.Need(t, "ptrace", "gcc", "git", "make", "dpkg-deb", "bash")
	t.Parallel()
	top, err := os.MkdirTemp("", "cqct-dist") // unlike t.TempDir, it can be opened to another user
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	// The build cache goes by path, and compiling afresh takes a minute. So where we may have mounts of our own, the
	// clone is built in this tree's place, and what it gives is run with nothing in that place.
	build, hidden := `cd clone; sh -ec "$steps"`, ""
	if exec.Command("unshare", "-m", "mount", "--bind", top, testbed.Root()).Run() == nil {
		build = `unshare -m sh -ec 'mount --bind clone "$0"; cd "$0"; '"$steps" "$0"`
		hidden = `unshare -m sh -c 'mount -t tmpfs none "$0" && exec "$@"' '` + testbed.Root() + `' `
	}
	testbed.Run(t, top, "sh", "-ec", `
		chmod 755 .
		export CGO_ENABLED=0 GIT_CONFIG_GLOBAL=/dev/null
		git init -q origin
		git -C origin --work-tree="$0" add -A
		git -C origin -c user.name=test -c user.email=test@cqct.invalid commit -qm test
		git -C origin tag v0.9.9
		git clone -q "file://$PWD/origin" clone
		export GOBIN="$PWD/go" steps='go install -buildvcs=auto ./cmd/cqct; make dist PLATFORMS=linux/amd64 DIST_FLAGS='
		(`+build+`)
		mv clone/dist .
		rm -rf origin clone
		(cd dist && sha256sum -c SHA256SUMS)
		mkdir deb tar home
		dpkg-deb -x dist/cqct_0.9.9_amd64.deb deb
		tar -xf dist/cqct-0.9.9-linux-amd64.tar.gz -C tar --strip-components 1
		diff -r tar deb/usr
		gcc -g -O2 -o queue tar/share/doc/cqct/examples/queue.c`, testbed.Root())
	usr := filepath.Join(top, "deb", "usr")
	doc, path := filepath.Join(usr, "share", "doc", "cqct"), "PATH="+usr+"/bin:/usr/bin:/bin"

	for _, bin := range []string{"go", "deb/usr/bin"} {
		t.Run(strings.Split(bin, "/")[0], func(t *testing.T) {
			r := newReader(t, top, nil, "PATH="+filepath.Join(top, bin)+":/usr/bin:/bin", "HOME="+t.TempDir())
			r.transcript("$ cqct --version\ncqct v0.9.9 linux/amd64 go...\n"+
				"$ cqct check --at enqueue "+doc+"/examples/queue.cqct -- ./queue\n...\n...queue.c:52 in expire broke it, ...\n"+
				"$ cqct -e '@include <walk.cqct> length(walklist(target`jobs.head, \"next\"))' -- ./queue\n0\n",
				func(command string) (string, bool) { return hidden + command, true })
			file, err := elf.Open(filepath.Join(top, bin, "cqct"))
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = file.Close() }()
			if file.Section(".interp") != nil {
				t.Error("it is not static")
			}
		})
	}

	t.Run("newcomer", func(t *testing.T) {
		var nobody *syscall.Credential
		home := filepath.Join(top, "home")
		if os.Geteuid() == 0 {
			nobody = &syscall.Credential{Uid: 65534, Gid: 65534}
			testbed.Run(t, top, "chown", "65534:65534", home)
		}
		r := newReader(t, doc, nobody, path, "HOME="+home)
		if r.run("id -u") == "0\n" {
			t.Fatal("the reader is root")
		}
		if report := r.run("cqct doctor"); !strings.Contains(report, "\nyes      ptrace") || nobody != nil && !strings.Contains(report, "\nno       ebpf") {
			t.Errorf("doctor says:\n%s", report)
		}
		link := regexp.MustCompile(`\[tutorial\]\((.*?)\)`).FindStringSubmatch(read(t, doc, "README.md"))
		r.follow(read(t, doc, link[1]), asWritten, func(string) string { return "" })
	})

	t.Run("man", func(t *testing.T) {
		for _, cmd := range commands(cli.Commands()) {
			page := filepath.Join(usr, "share/man/man1", strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1.gz")
			testbed.Run(t, top, "mandoc", "-Tlint", "-Werror", page)
			text := regexp.MustCompile(".\b").ReplaceAllString(testbed.Run(t, top, "mandoc", "-Tascii", page), "")
			for line := range strings.Lines(cmd.Example) {
				if !strings.Contains(text, strings.TrimSpace(line)) {
					t.Errorf("%s lacks %s", page, line)
				}
			}
			for _, flag := range regexp.MustCompile(`--[\w-]+`).FindAllString(cmd.Flags().FlagUsages(), -1) {
				if !strings.Contains(text, flag) {
					t.Errorf("%s lacks %s", page, flag)
				}
			}
		}
	})

	for shell, setup := range map[string]string{
		"bash --norc": ". /usr/share/bash-completion/bash_completion; . share/bash-completion/completions/cqct",
		"zsh -f":      "fpath+=($PWD/share/zsh/vendor-completions); autoload compinit; compinit -u -D",
		"fish -N":     "source share/fish/vendor_completions.d/cqct.fish",
	} {
		t.Run(shell, func(t *testing.T) {
			testbed.Need(t, strings.Fields(shell)[0], "/usr/share/bash-completion/bash_completion")
			term := shellOnTerminal(t, usr, shell, path, "HOME="+t.TempDir())
			term.press(setup + "; echo rea''dy\r")
			term.expect("ready")
			term.press("cqct trac\t--engi\tptr\t-q -n 'BEGIN { trace(6 * 1111); exit(0); }' -- true\r")
			term.expect("6666")
		})
	}
}

func asWritten(command string) (string, bool) { return command, true }
