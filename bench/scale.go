package main

import (
	"fmt"
	"os"
	"strings"
)

// grow measures a job at its usual size and at ten times that, and prints by how much the cost grew.
func grow(name string, size int, run func(size int) cost) {
	small, large := run(size), run(10*size)
	fmt.Printf("%-26s %8.3f s %5d MB  %-6s %8.3f s %5d MB %8.1fx; memory %.1fx\n", name, small.cpu.Seconds(), small.mb, "10x", large.cpu.Seconds(), large.mb,
		float64(large.cpu)/float64(small.cpu), float64(large.mb)/float64(small.mb))
}

// sized returns a job whose command has its size for %d.
func sized(command, want string) func(int) cost {
	return func(size int) cost { return once(fmt.Sprintf(command, size), want) }
}

// resized is for a size that stands in a source file, after a prefix. The changed copy's name starts with "sized.".
func resized(file, prefix string, size int, prepare, command string) {
	text, err := os.ReadFile(file)
	check(err)
	grow(file, size, func(n int) cost {
		check(os.WriteFile("sized."+file, []byte(strings.ReplaceAll(string(text), fmt.Sprint(prefix, size), fmt.Sprint(prefix, n))), 0o600))
		once(prepare, "")
		return once(command, "")
	})
}

// scale runs each benchmark that has a size at ten times that. A child inherits our peak of memory, so what raises that comes last.
func scale() {
	for _, part := range []suite{{dir: "debugger", run: scaleTargets}, {dir: "trace", run: scaleTracing}, {dir: "automata", run: scaleAutomata}, {dir: "language", run: scaleLanguage}} {
		check(os.Chdir(part.dir))
		part.run()
		check(os.Chdir(".."))
	}
}

func scaleTargets() {
	walk := func(part, target string) func(int) cost {
		return func(n int) cost {
			walker := startWalk(fmt.Sprint(n))
			defer func() { check(walker.Kill()) }()
			return once(fmt.Sprintf("PART=%s cqct walk.cqct "+target, part, walker.Pid), fmt.Sprint("n=", n, " bad=0"))
		}
	}
	grow("walk list", 1_000_000, walk("list", "-p %d"))
	grow("walk tree", 1_000_000, walk("tree", "-p %d"))
	grow("gdbserver list", 100_000, walk("list", "--remote '| exec gdbserver --attach - %d'"))
	grow("core: walk list", 1_000_000, func(n int) cost {
		dump(fmt.Sprint("./walk abort ", n), "walk.core")
		return once("cqct walk.cqct --core walk.core", "bad=0")
	})
	build("hits")
	grow("hits", 20_000, sized("cqct hits.cqct -- ./hits %d", "handler n="))
	grow("false condition", 200_000_000, sized("cqct hits_cond.cqct -- ./hits %d", "target n="))
	resized("corrupt.c", "NOP = ", 2_000_000, `sh -c "sed 's/5 + __builtin/5 + 0 * __builtin/' sized.corrupt.c > mended.c && gcc -O2 -g mended.c -o mended"`,
		"cqct check --at apply corrupt.cqct -- ./mended")
	resized("snap.c", "", 100, "gcc -O2 -g sized.snap.c -o snap", `cqct -e 'target.at("ready"); target.cont(); for(i = 0; i < 50; i++) target.snap();' -- ./snap`)
	grow("xtest", 5000, func(n int) cost {
		writeCases(n)
		return once("cqct xtest cases.jsonl", fmt.Sprint(n, " passed"))
	})
}

func scaleLanguage() {
	for _, p := range []struct {
		name, prefix string
		size         int
	}{{"loop", "roll(", 3_000_000}, {"table", "churn(", 600_000}, {"string", "run(", 400}, {"sort", "run(", 200_000}, {"walk", "PASSES = ", 20}} {
		resized(p.name+".cqct", p.prefix, p.size, "true", "cqct sized."+p.name+".cqct")
	}
	grow("@names", 10<<20, func(n int) cost {
		names, _ := declarations(n)
		check(os.WriteFile("names.cqct", names, 0o600))
		return once("cqct names.cqct", "size 120")
	})
}

func scaleTracing() {
	for _, name := range []string{"calls", "syscalls", "stacks"} {
		build(name)
	}
	grow("trace calls", 51_200, sized("cqct trace -qn 'pid$target:a.out:framed:entry { @ = quantize(arg0); }' -- ./calls framed %d", "calls="))
	grow("trace system calls", 100_000, sized("cqct trace -qn 'syscall:::entry { @[probefunc] = count(); }' -- ./syscalls %d", "syscalls="))
	grow("profile", 4000, sized("cqct profile -o p.folded -- ./stacks %d", "cpu_ms"))
	grow("profile --exact", 50_000_000, sized("cqct profile --exact -- ./calls leaf %d", "calls="))
}

func scaleAutomata() {
	for _, name := range []string{"hamming", "levenshtein", "seqcount", "poweren", "dotstar"} {
		if !unpack(name+".anml", "net.anml", 1) {
			return
		}
		grow(name, 10, func(mb int) cost {
			unpack(name+".input", "input", mb)
			return once("cqct automata run --count net.anml input", "")
		})
	}
}
