// Package system has the built-ins for processes, the network, time and random numbers.
package system

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/builtin/file"
	"github.com/cqct/cqct/internal/lang/interp"
	"github.com/cqct/cqct/internal/lang/value"
)

// Library is the built-ins of this package.
var Library = &interp.Library{Topic: "Processes, network and time", Builtins: slices.Concat(processes, host, network, random)}

func timed(c *interp.Call) (value.Value, error) {
	m, start := c.Interp, time.Now()
	if _, err := m.Call(c.Args[0]); err != nil {
		return value.Nil, err
	}
	n := uint64(time.Since(start).Microseconds())
	_, err := file.Print(m, fmt.Appendf(nil, "%d seconds %d useconds\n", n/1e6, n%1e6))
	return m.ULong(n), err
}

var host = []*interp.Builtin{
	interp.Def("setenv(name: text, v: text)", "Sets an environment variable.", `setenv("CQCT_EXAMPLE", "1"); getenv("CQCT_EXAMPLE") => "1"`,
		func(c *interp.Call) (value.Value, error) {
			return value.Nil, file.Explain(c, os.Setenv(c.String(0), c.String(1)))
		}),
	interp.Def("environ() -> list", "Returns the environment, as strings NAME=value.", `setenv("CQCT_EXAMPLE", "1"); ismember(environ(), "CQCT_EXAMPLE=1") => 1`,
		func(*interp.Call) (value.Value, error) { return value.Map(os.Environ(), value.String), nil }),
	interp.Def("getpid() -> unsigned long", "Returns the id of this process.", "getpid() > 0 => 1",
		func(c *interp.Call) (value.Value, error) { return c.ULong(uint64(os.Getpid())), nil }),
	interp.Def("uname() -> list", "Returns the system's name, release, version and machine.", "length(uname()) => 4", func(c *interp.Call) (value.Value, error) {
		var u unix.Utsname
		err := file.Explain(c, unix.Uname(&u))
		return value.Map([][]byte{u.Sysname[:], u.Release[:], u.Version[:], u.Machine[:]},
			func(s []byte) value.Value { return value.String(unix.ByteSliceToString(s)) }), err
	}),
	interp.Def("gettimeofday() -> unsigned long", "Returns the microseconds since 1970.", "gettimeofday() > 1000000000L * 1000000 => 1",
		func(c *interp.Call) (value.Value, error) { return c.ULong(uint64(time.Now().UnixMicro())), nil }),
	interp.Def("usleep(n: count)", "Sleeps for n microseconds.", "t = gettimeofday(); usleep(500); gettimeofday() - t >= 500 => 1", func(c *interp.Call) (value.Value, error) {
		_, err := file.Receive(c.Interp, time.After(time.Duration(min(c.Args[0].N, 1<<53))*time.Microsecond))
		return value.Nil, err
	}).Effects(),
	interp.Def("time(f: closure) -> unsigned long", "Calls f, prints how long it took, and returns that in microseconds.", "time(@lambda() { usleep(500); }) >= 500 => 1", timed).Counted(),
}
