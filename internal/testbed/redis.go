package testbed

import (
	"path/filepath"
	"testing"
)

// Redis returns the directory in which .ci/redis has put a redis-server with debug info. It skips the test if there is none.
func Redis(t testing.TB) string {
	dir := Cache("redis", "bin")
	if Missing(filepath.Join(dir, "redis-server")) != "" {
		t.Skip("needs conda-forge's redis-server, which .ci/redis installs")
	}
	return dir
}
