package objfile

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cqct/cqct/internal/testbed"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestDebuginfodURLs(t *testing.T) {
	dir := t.TempDir()
	testbed.Need(t, "gcc", "strip")
	testbed.Run(t, dir, "sh", "-c", `echo 'int main() {}' | gcc -g -xc - -Wl,--build-id=0xabcdef -o full && strip -o bare full &&
		mkdir -p keys 'my store/buildid/abcdef' && cp full 'my store/buildid/abcdef/debuginfo' && printf 'X-Token: sesame\r\n \n' >headers`)
	full := must(os.ReadFile(filepath.Join(dir, "full")))
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	if err := os.WriteFile(filepath.Join(dir, "keys", "ours.der"), must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)), 0o600); err != nil {
		t.Fatal(err)
	}
	sign := func(data []byte) string {
		digest := sha256.Sum256(data)
		signature := must(ecdsa.SignASN1(rand.Reader, key, digest[:]))
		return fmt.Sprintf("03020400000000%04x%x", len(signature), signature)
	}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kind := strings.Split(r.URL.Path, "/")[1]
		if r.Header.Get("X-Token") != "sesame" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set(signatureHeader, map[string]string{"signed": sign(full), "forged": sign(nil)}[kind])
		_, _ = w.Write(full)
	}))
	defer web.Close()
	t.Setenv("DEBUGINFOD_HEADERS_FILE", filepath.Join(dir, "headers"))
	t.Setenv("DEBUGINFOD_IMA_CERT_PATH", "/nowhere:"+filepath.Join(dir, "keys"))
	for _, c := range []struct{ cache, urls, fails string }{
		{"a", "file://" + dir + "/my%20store/", ""},
		{"b", strings.TrimPrefix(web.URL, "http://"), ""},
		{"b", "ima:enforcing " + web.URL, "it is not signed"},
		{"c", "ima:enforcing " + web.URL + "/forged", "no certificate"},
		{"c", "ima:enforcing " + web.URL + "/signed ima:ignore", ""},
		{"c", "ima:enforcing " + web.URL + "/forged", ""}, // the signed one is in the cache
		{"d", "ima:enforcing " + web.URL + " ima:ignore " + web.URL, ""},
		{"e", "ima:permissive " + web.URL, "unknown policy"},
	} {
		t.Setenv("DEBUGINFOD_CACHE_PATH", filepath.Join(dir, c.cache))
		t.Setenv("DEBUGINFOD_URLS", c.urls)
		_, err := new(Finder).DebugFile(must(Open(filepath.Join(dir, "bare"))))
		if (err == nil) != (c.fails == "") || !strings.Contains(fmt.Sprint(err), c.fails) {
			t.Errorf("%s: got %v, want %q", c.urls, err, c.fails)
		}
	}
}
