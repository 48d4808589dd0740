package memory

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestAvailable(t *testing.T) {
	const meminfo = "MemTotal:        9000 kB\nMemFree:          10 kB\nMemAvailable:    8000 kB\n"
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"nothing known": {nil, math.MaxInt64},
		"no limit":      {map[string]string{"proc/meminfo": meminfo, "proc/7/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, 8000 << 10},
		"a parent's limit": {map[string]string{
			"proc/meminfo": meminfo, "proc/7/cgroup": "0::/a/b:c\n",
			"sys/fs/cgroup/a/b:c/memory.max": "9000\n", "sys/fs/cgroup/a/b:c/memory.current": "100\n",
			"sys/fs/cgroup/a/memory.max": "5000\n", "sys/fs/cgroup/a/memory.current": "4000\n",
			"sys/fs/cgroup/a/memory.stat": "anon 3700\ninactive_file 200\nactive_file 100\n",
		}, 1300},
		"version 1, in a container that sees only its own group": {map[string]string{
			"proc/meminfo": meminfo, "proc/7/cgroup": "5:cpu:/x\n4:blkio,memory:/docker/x\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n", "sys/fs/cgroup/memory/memory.usage_in_bytes": "4000\n",
			"sys/fs/cgroup/memory/memory.stat": "active_file 1\ntotal_inactive_file 20\ntotal_active_file 10\n",
		}, 1030},
	} {
		files := fstest.MapFS{}
		for path, text := range c.files {
			files[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := Available(files, 7); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
