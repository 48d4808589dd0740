// Command dist makes the tarballs and the Debian packages, for make dist. It runs at the top of the source tree.
package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cqct/cqct/internal/cli"
)

const control = `Package: cqct
Version: %s
Architecture: %s
Maintainer: The cqct authors <maintainers@cqct.invalid>
Installed-Size: %d
Suggests: graphviz, libc6-dbg, qemu-user
Section: devel
Priority: optional
Description: look inside running systems
 cqct finds the first moment at which a C program breaks an invariant, and the
 line that broke it. It also explains crashes and hangs, traces and profiles,
 and has a scripting language in which C expressions read the target.
`

func main() {
	log.SetFlags(0)
	flags := flag.String("flags", "", "for go build")
	flag.Parse()
	syscall.Umask(0o022)
	if err := dist(flag.Args(), strings.Fields(*flags)); err != nil {
		log.Fatal("dist: ", err)
	}
}

func dist(platforms, flags []string) error {
	if err := cmp.Or(os.RemoveAll("dist"), os.Mkdir("dist", 0o755)); err != nil {
		return err
	}
	for _, platform := range platforms {
		if err := pack(platform, flags); err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
	}
	made, err := os.ReadDir("dist")
	var sums []byte
	for _, file := range made {
		data, unread := os.ReadFile(filepath.Join("dist", file.Name()))
		err, sums = cmp.Or(err, unread), fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), file.Name())
		fmt.Println("dist/" + file.Name())
	}
	return cmp.Or(err, os.WriteFile("dist/SHA256SUMS", sums, 0o644))
}

// pack lays out one tree, of bin and share. A tarball has it under the tarball's name, and a package under /usr.
func pack(platform string, flags []string) (err error) {
	system, machine, _ := strings.Cut(platform, "/")
	stage, err := os.MkdirTemp("", "cqct-dist")
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, os.RemoveAll(stage)) }()
	prefix := filepath.Join(stage, "usr")
	binary := filepath.Join(prefix, "bin", "cqct")
	build := append(append([]string{"env", "CGO_ENABLED=0", "GOOS=" + system, "GOARCH=" + machine, "go", "build", "-buildvcs=auto", "-ldflags=-s"}, flags...), "-o", binary, "./cmd/cqct")
	if err := run(build...); err != nil {
		return err
	}
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return err
	}
	version := strings.TrimPrefix(strings.Replace(info.Main.Version, "(devel)", "v0.0.0-devel", 1), "v")
	name := fmt.Sprintf("cqct-%s-%s-%s", version, system, machine)
	if err := share(filepath.Join(prefix, "share"), version); err != nil {
		return err
	}
	if err := run("tar", "-czf", "dist/"+name+".tar.gz", "--owner=0", "--group=0", "--sort=name", "--transform=s/^usr/"+name+"/", "-C", stage, "usr"); err != nil || system != "linux" {
		return err
	}
	var size int64
	err = filepath.Walk(prefix, func(_ string, file fs.FileInfo, err error) error {
		if err == nil {
			size += (file.Size() + 1023) / 1024
		}
		return err
	})
	version = strings.ReplaceAll(version, "-", "~") // which dpkg sorts before the release
	if err := cmp.Or(err, os.Chmod(stage, 0o755), write(filepath.Join(stage, "DEBIAN", "control"), fmt.Appendf(nil, control, version, machine, size))); err != nil {
		return err
	}
	return run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", stage, "dist")
}

// share writes all that comes with the binary.
func share(dir, version string) error {
	root, doc := cli.Commands(), filepath.Join(dir, "doc", "cqct")
	var bash, zsh, fish bytes.Buffer
	errs := []error{root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true),
		write(filepath.Join(dir, "bash-completion/completions/cqct"), bash.Bytes()),
		write(filepath.Join(dir, "zsh/vendor-completions/_cqct"), zsh.Bytes()),
		write(filepath.Join(dir, "fish/vendor_completions.d/cqct.fish"), fish.Bytes())}
	for name, page := range manPages(root, version) {
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid
		_, err := w.Write([]byte(page))
		errs = append(errs, err, w.Close(), write(filepath.Join(dir, "man/man1", name+".1.gz"), packed.Bytes()))
	}
	for from, to := range map[string]string{"README.md": "README.md", "LICENSE": "copyright"} {
		text, err := os.ReadFile(from)
		errs = append(errs, err, write(filepath.Join(doc, to), text))
	}
	for _, tree := range []string{"docs", "examples"} {
		errs = append(errs, os.CopyFS(filepath.Join(doc, tree), os.DirFS(tree)))
	}
	return errors.Join(errs...)
}

func write(path string, data []byte) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
}

func run(argv ...string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(argv, " "), err)
	}
	return nil
}
